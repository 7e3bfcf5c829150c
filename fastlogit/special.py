"""The logistic function and its relatives, vectorised and safe at any score.

float32 stays float32. The first five are NumPy ufuncs.
"""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from ._kernels import special as _compiled
from ._kernels.pool import map_reduce, shard_rows
from ._kernels.special import log_sigmoid, logit, odds, sigmoid, softplus

MANY = 20_000  # Scores that are worth some planning.

__all__ = [
    "log_sigmoid",
    "log_softmax",
    "logistic_cdf",
    "logistic_pdf",
    "logit",
    "logsumexp",
    "odds",
    "sigmoid",
    "softmax",
    "softplus",
]


def logistic_cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Any:
    """The logistic distribution function, sigmoid((x - loc) / scale)."""
    return sigmoid(_standardise(x, loc, scale))


def logistic_pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Any:
    """The logistic density, F (1 - F) / scale."""
    tail = sigmoid(-abs(_standardise(x, loc, scale)))
    return np.divide(tail * (1 - tail), scale)


def logsumexp(z: ArrayLike, axis: int = -1) -> Any:
    """log Σ exp(z) along an axis."""
    scores = _as_floats(z, "z")
    if scores.size >= MANY:
        return _normalise_many(_compiled.logsumexp, scores, axis).squeeze(axis)[()]
    scores = _axis_last(scores, axis)
    return _compiled.logsumexp(scores) if scores.shape[-1] else scores.sum(-1) - np.inf


def softmax(z: ArrayLike, axis: int = -1) -> Any:
    """exp(z) / Σ exp(z) along an axis."""
    return _normalise(_compiled.softmax, z, axis)


def log_softmax(z: ArrayLike, axis: int = -1) -> Any:
    """z - logsumexp(z) along an axis, which stays finite where softmax underflows."""
    return _normalise(_compiled.log_softmax, z, axis)


def _as_floats(values: ArrayLike, name: str) -> np.ndarray:
    array = np.asarray(values)
    if array is not values and isinstance(values, np.ndarray) and np.ma.is_masked(values):
        array = np.where(np.ma.getmask(values), np.nan, array)  # A masked value is a missing one.
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}.")
    single = array.dtype.kind == "f" and array.itemsize <= 4
    return array.astype(np.float32 if single else np.float64, copy=False)


def _standardise(x: ArrayLike, loc: Any, scale: Any) -> Any:
    if np.any(np.less_equal(scale, 0)):
        raise ValueError("scale must be positive.")
    with np.errstate(over="ignore", invalid="ignore"):
        return np.divide(np.subtract(_as_floats(x, "x"), loc), scale)


def _axis_last(scores: np.ndarray, axis: int) -> np.ndarray:
    if axis != -1 or not scores.ndim:
        scores = np.moveaxis(np.atleast_1d(scores), axis, -1)
    is_long = scores.shape[-1] > _compiled.LONGEST_STRIDED_AXIS
    return np.require(scores, requirements=["C", "A"]) if is_long else scores


def _normalise(function: np.ufunc, z: ArrayLike, axis: int) -> Any:
    scores = _as_floats(z, "z")
    if scores.size >= MANY:
        return _normalise_many(function, scores, axis)
    result = function(_axis_last(scores, axis), order="C")
    return (result if axis == -1 else np.moveaxis(result, -1, axis)).reshape(scores.shape)


def _normalise_many(function: np.ufunc, scores: np.ndarray, axis: int) -> np.ndarray:
    """On threads, and with no copy if either order is contiguous. The axis is kept."""
    axis = normalize_axis_index(axis, scores.ndim)
    if scores.flags.f_contiguous and not scores.flags.c_contiguous:
        return _normalise_many(function, scores.T, -1 - axis).T
    before, (classes, *after) = scores.shape[:axis], scores.shape[axis:]
    z = np.require(scores, requirements=["C", "A"]).reshape(math.prod(before), classes, -1)
    reduces = function is _compiled.logsumexp
    out = np.empty((len(z), 1 if reduces else classes, z.shape[2]), z.dtype)

    def fill(ends: tuple[int, int]) -> int:
        part = np.s_[slice(*ends)] if len(z) >= z.shape[2] else np.s_[..., slice(*ends)]
        if z.shape[2] > 4 or (z.shape[2] > 1 and classes > _compiled.LONGEST_STRIDED_AXIS):
            _compiled.normalise_middle(function, z[part], out[part])
        else:
            function(z[part].mT, out=out[part][:, 0] if reduces else out[part].mT)
        return 0

    align = 1 if len(z) >= z.shape[2] else 128
    map_reduce(fill, shard_rows(max(len(z), z.shape[2]), z.size / 20, align=align), None)
    return out.reshape(*before, -1, *after)
