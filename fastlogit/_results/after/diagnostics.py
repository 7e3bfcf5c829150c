"""Each row's residuals and influence (Pregibon, 1981; Lesaffre and Albert, 1989)."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np
from scipy.special import xlogy

from ..._data.targets import all_shares
from ..._inference.covariance import require_room
from ..._inference.information import Information, submatrix
from ..._inference.scores import weights_of
from ..._kernels.predict import Output
from ..estimates import require_no_effects
from ..tables import Page, Report, first_rows
from .intervals import score_covariances
from .rows import OwnRows, Refit

ALONE = 1e-10  # A row whose leverage is this near 1 has a coefficient to itself.


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics(Report):
    """Arrays of shape (n,), which are NaN for the rows that were dropped.

    Attributes
    ----------
    pearson, deviance : residuals, whose squares add up to those statistics
        With more than two classes they have no sign.
    leverage : the hat matrix's diagonal, which adds up to the number of coefficients
    cook : Cook's distance, after one Newton step without the row. It and `leverage` are NaN under
        a penalty.
    """

    pearson: np.ndarray
    deviance: np.ndarray
    leverage: np.ndarray
    cook: np.ndarray

    def _columns(self) -> dict[str, np.ndarray]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def _page(self) -> Page:
        return first_rows(self._columns())


def diagnostics(rows: OwnRows) -> Diagnostics:
    require_no_effects(rows.model, "diagnostics")
    refit = rows.refit()
    data, weights = refit.data, weights_of(refit.data)
    logs = data.design.apply(refit.theta, Output.LOG_PROBABILITIES, data.offset, data.threads)[0]
    fitted = np.exp(logs)
    seen = (
        all_shares(data.shares)
        if data.labels is None
        else data.labels[:, None] == np.arange(logs.shape[1])
    )
    misses = np.where(seen == 1, -np.expm1(logs), seen - fitted)
    signs = np.sign(misses[:, 1]) if data.n_scores == 1 else 1
    with np.errstate(divide="ignore", over="ignore"):
        squares = np.exp(2 * np.log(abs(misses)) - logs).sum(axis=1, where=weights[:, None] > 0)
    losses = np.maximum((xlogy(seen, seen) - seen * logs).sum(axis=1), 0)
    found = np.full((4, len(rows.is_kept)), np.nan)
    found[:2, rows.is_kept] = signs * np.sqrt(weights * [squares, 2 * losses])
    if rows.model._inference.is_regular:
        own = np.s_[:, -data.n_scores :]
        found[2:, rows.is_kept] = _influence(refit, fitted[own], weights[:, None] * misses[own])
    return Diagnostics(*found)


def _influence(refit: Refit, fitted: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """With V the scores' covariance and W their curvature, the hat block is W V."""
    data, free = refit.data, refit.penalty.is_movable().T
    require_room(data)
    inverse = Information(submatrix(data.hessian(refit.theta), free)).inverse()
    places = np.where(free, free.cumsum().reshape(free.shape) - 1, -1)
    found, identity, weights = np.empty((2, len(fitted))), np.eye(data.n_scores), weights_of(data)
    for rows, spread in score_covariances(data.design, inverse, places, data.threads):
        p = fitted[rows]
        hat = (weights[rows, None] * p)[:, :, None] * (identity - p[:, None]) @ spread
        rest = identity - hat
        is_alone = (rest[:, 0, 0] if data.n_scores == 1 else np.linalg.det(rest)) < ALONE
        rest[is_alone] = identity
        vectors = residuals[rows, :, None]
        changes = (vectors / rest if data.n_scores == 1 else np.linalg.solve(rest, vectors))[..., 0]
        distances = np.einsum("ik,ikl,il->i", changes, spread, changes) / max(len(inverse), 1)
        found[:, rows] = hat.trace(axis1=1, axis2=2), np.where(is_alone, np.nan, distances)
    return found
