"""A fit by Firth's method, and the fits along its profile."""

from __future__ import annotations

import numpy as np

from .._diagnosis.aliasing import aliased_features
from .._objective.conditioning import WEAK, Basis, plain_basis, sound_basis
from .._objective.evaluation import Data
from .._objective.objective import NonFiniteError, Objective
from .._solvers.control import Control, Solution
from .._solvers.optima import lowest_minimum
from .landscape import FirthLandscape
from .objective import FirthObjective


def solve_firth(
    plain: Objective, start: np.ndarray | None, control: Control, scales: np.ndarray
) -> Solution:
    """Aliased features are pinned in `plain.penalty`. Values are for X without its `scales`."""
    features = np.flatnonzero(plain.penalty.is_movable())
    basis, _ = plain_basis(plain.data, features)
    aliased = features[:0]
    if basis.least_pivot < WEAK:
        plain.n_passes += basis.n_passes
        aliased, _ = aliased_features(plain.data, plain.penalty)
        plain.penalty = plain.penalty.pin(aliased)
        features = np.setdiff1d(features, aliased)
        basis = _require_sound_basis(plain.data, features)

    def restore(theta: np.ndarray) -> np.ndarray:
        restored = np.zeros(plain.penalty.shape)
        restored[features, 0] = basis.to_old(theta)
        return restored

    objective = FirthObjective(basis)
    objective.n_passes = plain.n_passes + basis.n_passes
    landscape = FirthLandscape(objective)
    landscape.shift += float(np.log(scales[features]).sum())
    start = None if start is None else basis.to_new(start[features, 0])
    solution = _search(landscape, start, control.narrowed(restore))
    plain.n_passes = objective.n_passes
    return solution._replace(theta=restore(solution.theta), aliased=tuple(aliased.tolist()))


class FirthProfile:
    """The objective along one feature's coefficient. The penalty keeps the whole information.

    Values are for the features as `data` has them.
    """

    def __init__(self, data: Data, is_free: np.ndarray, feature: int) -> None:
        free = np.flatnonzero(is_free)
        self.features = np.append(free[free != feature], feature)
        self.basis = _require_sound_basis(data, self.features)

    def value(self, theta: np.ndarray) -> float:
        objective = FirthObjective(self.basis)
        point = self.basis.to_new(theta[self.features, 0])
        return objective.value(point) - objective.firth.ceiling / 2

    def minimise(self, held: float, start: np.ndarray, control: Control) -> Solution:
        """With that coefficient at `held`. The solution's `theta` is in a basis of its own."""
        objective = FirthObjective(self.basis, held)
        guess = self.basis.to_new(start[self.features, 0])
        return _search(FirthLandscape(objective, guess), None, control)


def _require_sound_basis(data: Data, features: np.ndarray) -> Basis:
    basis = sound_basis(data, features)
    if not basis.least_pivot > 0:
        raise ValueError(
            "firth=True needs columns that are not nearly combinations of each other. "
            "Remove the redundant ones, and look for extreme values in X."
        )
    return basis


def _search(landscape: FirthLandscape, start: np.ndarray | None, control: Control) -> Solution:
    try:
        return lowest_minimum(landscape, start, control)
    except NonFiniteError:  # X is finite, or there would be no basis.
        raise ValueError("firth=True cannot start: the offset leaves no information.") from None
