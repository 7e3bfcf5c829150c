"""The covariance of the coefficients that the solvers see, for any family and any block.

The bread is the inverse of the Hessian. Where a block is eliminated, only the columns of it that
belong to the model's terms are formed. Otherwise, where nearly dependent columns would cost the
inverse its digits, the bread and the meat are read again with residuals in their place.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._data.design import Design
from .._data.memory import require_memory
from .._data.targets import all_shares
from .._objective.batch import Batch
from .._objective.conditioning import MAX_ROUNDS, Residuals, find_residuals
from .._objective.evaluation import EXACT_HESSIAN, Data, Evaluation
from .._objective.objective import Objective
from .information import Information, submatrix
from .sandwich import Sandwich, add_each, meat_through, meats_of, total_meat
from .scores import require_score_memory, rows_are_clusters, weights_of

# What conjugate gradients leave of the squared residual. A variance's error is that share too,
# but a robust one's is its root.
CLASSICAL_FORCING = 1e-8
ROBUST_FORCING = 1e-12
UNIT_SCALE = 4  # See `Batch.as_units`.
CANCELLED = 1e-14  # A residual this small beside the terms that it is the sum of is their rounding.


class Estimate(NamedTuple):
    """What was not estimated is zero. The arrays are None if the information is singular."""

    covariance: np.ndarray | None  # (classes, terms, classes, terms)
    crossed: Any = None  # (terms, thresholds)
    threshold_variances: Any = None
    n_clusters: int | None = None
    logliks: tuple[float, float] | None = None  # The model's and the saturated one's, if read.


@dataclass
class _Sums:
    likelihood: Evaluation
    saturated: float
    meats: list[Any]

    def __iadd__(self, other: _Sums) -> _Sums:
        self.likelihood += other.likelihood
        self.saturated += other.saturated
        self.meats = add_each(self.meats, other.meats)
        return self


class _Dense(NamedTuple):
    covariance: np.ndarray | None  # (classes, features, classes, features)
    n_clusters: int | None
    logliks: tuple[float, float]
    n_rereads: int = 0


def require_room(data: Data, remedy: str = "", is_robust: bool = False) -> None:
    """Refuses before the fit what would fail after it."""
    if _eliminates(data, is_robust):
        return
    n_params = data.shape.n_params
    require_memory(
        2 * data.shape.hessian_bytes(),
        f"The information matrix of {n_params:,} coefficients",
        f"{remedy}Fit without covariance, clusters, sampling_weights and firth, or use fewer "
        "columns or classes.",
    )
    if isinstance(data, Batch) and data.clusters is not None and not rows_are_clusters(data):
        require_score_memory(len(data.clusters[0]), n_params)


def _eliminates(data: Data, is_robust: bool) -> bool:
    """Robust errors of thresholds need the whole meat, which is square in them anyway."""
    if data.block is None or (is_robust and data.shape.thresholds):
        return False
    return bool(data.block.suits(data.shape))


def estimate(
    rows: Objective, theta: np.ndarray, terms: np.ndarray, sandwich: Sandwich | None
) -> Estimate:
    """The penalty of `rows` only pins what is not estimated. `terms` are features."""
    data, free = rows.data, rows.penalty.is_movable().T.copy()
    if _eliminates(data, sandwich is not None):
        return _by_elimination(rows, theta, terms, sandwich)
    found = _by_inversion(data, theta, free, sandwich)
    rows.n_passes += found.n_rereads
    if found.covariance is None:
        return Estimate(None, n_clusters=found.n_clusters, logliks=found.logliks)
    size, first_class = len(terms), found.covariance[0, :, 0]
    return Estimate(
        found.covariance[:, :size, :, :size],
        crossed=first_class[:size, size:],
        threshold_variances=first_class.diagonal()[size:],
        n_clusters=found.n_clusters,
        logliks=found.logliks,
    )


def _by_inversion(
    data: Data, theta: np.ndarray, free: np.ndarray, sandwich: Sandwich | None
) -> _Dense:
    """`free` is (classes, features)."""
    n_trailing = data.shape.columns - data.shape.dense + data.shape.thresholds
    is_fused = data.family.is_logit  # Its meat then shares the Hessian's read.
    rounds: list[Residuals] = []
    floors = np.zeros(len(theta))  # Of each feature's curvature.
    while True:
        sums = data.reduce(_read, theta, sandwich if is_fused else None, rows_are_clusters(data))
        information = Information(submatrix(sums.likelihood.hessian, free))
        gram = _pool_classes(sums.likelihood.hessian, free)
        is_cancelled = (gram.diagonal() < floors).any()
        if is_cancelled or information.keeps_digits() or len(rounds) == MAX_ROUNDS:
            break
        columns = _shared_columns(free, data.shape.columns)
        residuals = find_residuals(gram[np.ix_(columns, columns)], columns, len(theta), n_trailing)
        if not len(residuals.weak):
            break
        rounds.append(residuals)
        data = residuals.added_to(data)
        theta = residuals.widen(theta)  # The old columns still give the scores.
        free = _with_stand_ins(free, residuals)
        sizes = np.einsum("ij,i->j", abs(residuals.recipes), np.sqrt(gram.diagonal()))
        floors = residuals.widen(floors)
        floors[residuals.places] = (CANCELLED * sizes) ** 2

    meat, n_clusters = None, None
    if sandwich and is_fused:
        meat, n_clusters = total_meat(data, sums.meats, free)
    elif sandwich:
        meat, n_clusters = meat_through(data, sandwich, _unit_scores, theta)
        meat = UNIT_SCALE * meat[np.ix_(free[0], free[0])]
    logliks = -sums.likelihood.loss, sums.saturated
    if is_cancelled or information.is_singular:
        return _Dense(None, n_clusters, logliks, len(rounds))
    whole = np.zeros((free.size, free.size))
    inverse = information.inverse() if meat is None else information.sandwich(meat)
    whole[np.ix_(free.ravel(), free.ravel())] = inverse
    covariance = whole.reshape(free.shape * 2)
    for residuals in reversed(rounds):
        for axis in (1, 3):
            covariance = residuals.to_old(covariance.swapaxes(0, axis)).swapaxes(0, axis)
    return _Dense(covariance, n_clusters, logliks, len(rounds))


def _pool_classes(pairs: np.ndarray, free: np.ndarray) -> np.ndarray:
    """The sum of each estimated class's own triangle of the Hessian."""
    if len(free) == 1:
        return pairs[0]
    first, second = np.triu_indices(len(free))
    estimated = np.flatnonzero(free.any(axis=1))
    return pairs[(first == second) & np.isin(first, estimated)].sum(axis=0)


def _shared_columns(free: np.ndarray, n_columns: int) -> np.ndarray:
    """The design's features that every estimated class has. Mixing them changes no model."""
    return np.flatnonzero(free[free.any(axis=1), : 1 + n_columns].all(axis=0))


def _with_stand_ins(free: np.ndarray, residuals: Residuals) -> np.ndarray:
    wider = np.zeros((len(free), free.shape[1] + len(residuals.weak)), bool)
    wider[:, residuals.stand_ins()] = free
    return wider


def _by_elimination(
    rows: Objective, theta: np.ndarray, terms: np.ndarray, sandwich: Sandwich | None
) -> Estimate:
    shape, is_estimated = rows.shape, rows.penalty.is_movable()[terms, 0]
    estimated, thresholds = terms[is_estimated], slice(1 + shape.columns, None)
    require_memory(
        16.0 * len(estimated) * (shape.n_features + (shape.rows if sandwich else 0)),
        f"The covariance of {len(estimated):,} terms beside {shape.n_features:,} coefficients",
        "Absorb the largest of the other categorical columns too, or use fewer columns.",
    )
    hessian, n_clusters = rows.eliminated(theta), None
    if not hessian.determines(estimated):
        return Estimate(None)
    columns = np.zeros((shape.n_features, len(estimated)))
    if hessian.is_hessian and not (sandwich or shape.thresholds):
        columns[estimated] = hessian.inverse_corner(estimated)
    else:
        forcing = ROBUST_FORCING if sandwich else CLASSICAL_FORCING
        for place, feature in enumerate(estimated.tolist()):
            unit = np.eye(shape.n_features, 1, -feature)
            columns[:, place] = hessian.solve_exactly(rows, theta, unit, forcing)[:, 0]
    inner = columns[estimated]
    if sandwich:
        inner, n_clusters = meat_through(rows.data, sandwich, _influences, theta, columns)
    covariance, crossed = (
        np.zeros((len(terms), len(terms))),
        np.zeros((len(terms), shape.thresholds)),
    )
    covariance[np.ix_(is_estimated, is_estimated)] = inner
    crossed[is_estimated] = columns[thresholds].T
    return Estimate(covariance[None, :, None], crossed, hessian.threshold_variances(), n_clusters)


def _unit_scores(batch: Batch, theta: np.ndarray) -> Batch:
    return batch.family.unit_scores(batch, theta)


def _influences(batch: Batch, theta: np.ndarray, columns: np.ndarray) -> Batch:
    """Each binary row's x, times those columns of the inverse, already has the bread in it."""
    panels = (batch.design.apply(columns, threads=batch.threads)[0],) if columns.size else ()
    return batch.changed(design=Design(batch.shape.rows, panels), offset=batch.scores(theta))


def saturated_loglik(batch: Batch) -> float:
    if batch.shares is None:
        return 0.0
    shares = all_shares(batch.shares)
    logs = np.log(np.where(shares > 0, shares, 1))
    return float(np.einsum("i,ik,ik->", weights_of(batch), shares, logs))


def _read(batch: Batch, theta: np.ndarray, sandwich: Sandwich | None, are_clusters: bool) -> _Sums:
    meats = [] if sandwich is None else meats_of(batch, theta, sandwich, are_clusters)
    return _Sums(batch.evaluate(theta, None, EXACT_HESSIAN, False), saturated_loglik(batch), meats)
