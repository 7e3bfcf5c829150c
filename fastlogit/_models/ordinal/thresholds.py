"""The thresholds as a block. Their Hessian is tridiagonal, and is eliminated in linear time."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._core import tuning
from ..._core.penalty import Penalty
from ..._data.memory import require_memory
from ..._kernels.linalg import multiply
from ..._objective.block import Block, Elimination, Remainder
from ..._objective.costs import Shape

UNDERFLOW = 1e-290


class ChainHessian(NamedTuple):
    """[[gram, borderᵀ], [border, T]], where T is `own` on its diagonal, plus a chain's Laplacian.

    Link k joins threshold k to the one before it. The first ties the chain to zero.
    """

    gram: np.ndarray  # Its upper triangle.
    border: np.ndarray
    own: np.ndarray
    links: np.ndarray

    def __iadd__(self, other: ChainHessian) -> ChainHessian:  # type: ignore[override, misc]
        return ChainHessian(*map(np.add, self, other))

    def whole(self) -> np.ndarray:
        """Its upper triangle."""
        size = len(self.gram) + len(self.own)
        require_memory(
            48.0 * size**2,
            f"The Hessian of {size:,} coefficients and thresholds",
            "Use fewer levels or columns.",
        )
        whole, first = np.zeros((size, size)), len(self.gram)
        whole[:first, :first], whole[:first, first:] = self.gram, self.border.T
        places = np.arange(first, size)
        whole[places, places] = chain_diagonal(self.own, self.links)
        whole[places[:-1], places[1:]] = -self.links[1:]
        return whole


def following(links: np.ndarray) -> np.ndarray:
    """Each threshold's link to the next."""
    return np.append(links[1:], 0)[: len(links)]


def chain_diagonal(own: np.ndarray, links: np.ndarray) -> np.ndarray:
    return own + links + following(links)


def _ties_to_ground(own: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Of each threshold, through those before it. No digits cancel, however stiff the links are."""
    found, last = [], math.inf
    for curvature, link in zip(own.tolist(), links.tolist(), strict=True):
        in_series = 1 / (1 / link + 1 / last) if link and last else 0
        last = curvature + in_series
        found.append(last)
    return np.array(found)


class Thresholds(Block):
    def __init__(self, hessian_of: Callable[..., ChainHessian]) -> None:
        self.hessian_of = hessian_of  # From a batch and theta.

    def suits(self, shape: Shape) -> bool:
        is_narrow = shape.columns <= max(tuning.BORDER_COLUMNS, shape.thresholds)
        return shape.thresholds > tuning.DENSE_THRESHOLDS and is_narrow

    def owns(self, shape: Shape) -> np.ndarray:
        return np.arange(shape.n_features) > shape.columns

    def eliminate(self, objective: Any, penalty: Penalty, theta: np.ndarray) -> Elimination:
        shape = objective.shape
        require_memory(
            64.0 * (1 + shape.columns) * shape.n_features,
            f"The Hessian of {shape.columns:,} columns and {shape.thresholds:,} thresholds",
            "Use fewer levels or columns.",
        )
        objective.n_passes += 1
        return ChainElimination(penalty, objective.data.reduce(self.hessian_of, theta))


class ChainElimination(Elimination):
    def __init__(self, penalty: Penalty, hessian: ChainHessian) -> None:
        gram, border, own, self.links = hessian
        size = len(gram)
        diagonal = np.append(gram.diagonal(), chain_diagonal(own, self.links))
        super().__init__(penalty, diagonal)
        self.is_finite = bool(np.isfinite(diagonal).all())
        self.own = np.where(penalty.is_movable()[size:, 0], own, np.inf)  # A pin is ground.
        self.grounded = _ties_to_ground(self.own, self.links)
        pivots = self.grounded + following(self.links)
        self.pivots = np.where(pivots > UNDERFLOW, pivots, np.inf)
        self.responses = np.ascontiguousarray(self._solve_chain(border))
        complement = gram - multiply(np.ascontiguousarray(border.T), self.responses)
        shares = (pivots / np.maximum(diagonal[size:], UNDERFLOW))[np.isfinite(self.own)]
        remainder = Remainder(penalty, np.arange(size), complement, gram.diagonal())
        self.keep(remainder, own_pivot=shares.min(initial=1))

    def _solve_chain(self, columns: np.ndarray) -> np.ndarray:
        if len(self.pivots) < 2:
            return columns / self.pivots[:, None]
        from scipy.linalg.lapack import dpttrs

        return dpttrs(self.pivots, -self.links[1:] / self.pivots[:-1], columns)[0]

    def apply(self, vector: np.ndarray) -> np.ndarray:
        head, tail = np.split(vector[:, 0], [len(self.remainder.features)])
        head = self.remainder.solve(head - np.einsum("kj,k->j", self.responses, tail))
        tail = self._solve_chain(tail[:, None])[:, 0] - np.einsum("kj,j->k", self.responses, head)
        return np.append(head, tail)[:, None]

    def threshold_variances(self) -> np.ndarray:
        """That of T's inverse comes from the eliminations that start at its two ends."""
        backwards = _ties_to_ground(self.own[::-1], following(self.links)[::-1])[::-1]
        with np.errstate(all="ignore"):
            alone = np.where(np.isinf(self.own), 0, 1 / (self.grounded + backwards - self.own))
        through_columns = self.remainder.solve(self.responses)
        return alone + np.einsum("kj,kj->k", through_columns, self.responses)
