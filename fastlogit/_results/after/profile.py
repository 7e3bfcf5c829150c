"""Intervals and tests from the profile likelihood (Venzon and Moolgavkar, 1988).

Under Firth's method the penalty keeps the whole information (Heinze and Schemper, 2002).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.optimize import brentq

from ..._firth.solving import FirthProfile
from ..._inference.covariance import require_room
from ..._inference.information import Information, submatrix
from ..._objective.objective import Objective
from ..._solvers.control import Control, Solution
from ..._solvers.strategy import solve
from ..by_term import ByTerm
from ..estimates import against_reference, normal_quantile, require_no_effects
from ..hypotheses import find_terms, require_trust_in_likelihood
from ..summary import compared_classes, two_sided
from ..tables import Page
from .rows import OwnRows, Refit

TOL, MAX_ITER = 1e-12, 1000
FURTHEST = 1e4  # A profile that is level after scores have moved this far has no end.
LONGEST_FIRST_STEP = 10  # In scores, for a term whose standard error is huge.
# The search for an end aims a little beyond it, and lengthens its step within these factors.
LEAST_GROWTH, MOST_GROWTH = 1.2, 3
END_DIGITS = 1e-7  # Of the first step.
NEAR_ENOUGH = 1e-6  # The gap of a fit that missed `TOL`, and still gives the statistic's digits.


class Profile(ByTerm):
    """Arrays of shape (rows of the model's `coef`, terms), with the classes as in `Summary`.

    Attributes
    ----------
    coef, ci_lower, ci_upper : where a term has no finite estimate, it and that end are ±inf
    p_value : of the likelihood-ratio test that the term is zero
    """

    _figures = "coef", "ci_lower", "ci_upper", "p_value"

    def __init__(self, rows: OwnRows, terms: Any, level: float) -> None:
        model, quantile = rows.model, normal_quantile(level)
        require_no_effects(model, "profile")
        require_trust_in_likelihood(model, "profile")
        fit, names = model._inference, ("intercept", *model.feature_names)
        places = (
            range(not fit.has_intercept, len(names)) if terms is None else find_terms(model, terms)
        )
        self.terms, self.level = tuple(names[j] for j in places), level
        self.reference, self._compared = compared_classes(model)
        self.coef = against_reference(model)[:, places]
        limits = np.zeros(self.coef.shape) if fit.limits is None else fit.limits[:, places]
        self.coef = np.where(limits, np.copysign(np.inf, limits), self.coef)
        self.ci_lower, self.ci_upper, roots = np.full((3, *self.coef.shape), np.nan)
        features = np.append(0, 1 + model._schema.features)[places]
        curves = cache(lambda centring: _Curves(rows.refit(centring), fit.method == "firth"))
        for k, j in np.ndindex(self.coef.shape):
            own = curves(bool(features[j]))  # A centred intercept is not the model's.
            if own.is_free[features[j], k] and not np.isnan(self.coef[k, j]):
                found = own.follow(features[j], k, int(limits[k, j]), quantile)
                self.ci_lower[k, j], self.ci_upper[k, j], roots[k, j] = found
        self.p_value = two_sided(roots)

    def _page(self) -> Page:
        columns = {"coef": self.coef, **self._ends(), "p": self.p_value}
        tables = self._tables(f" against {self.reference}", columns)
        return Page(["Profile likelihood"], list(tables), self._more())


class _Curves:
    def __init__(self, refit: Refit, is_firth: bool) -> None:
        self.refit = refit
        self.is_firth = is_firth
        self.is_free = refit.penalty.is_movable()
        data = refit.data
        require_room(data)
        self.information = Information(submatrix(data.hessian(refit.theta), self.is_free.T))
        squares = data.flat().diagonal(np.zeros((len(refit.theta), 1)), False)[:, 0]
        self.sizes = np.sqrt(squares / squares[0])

    def follow(self, feature: int, k: int, limit: int, quantile: float) -> tuple[float, ...]:
        """(lower, upper, the root of the statistic at zero)"""
        theta, size = self.refit.theta, self.sizes[feature]
        best = theta[feature, k]
        unit, shift = np.zeros((2, *self.is_free.shape))
        unit[feature, k] = 1
        shift.T[self.is_free.T] = self.information.solve(unit.T[self.is_free.T][None])[0]
        variance = shift[feature, k]
        step = 1 / size
        if variance > 0:
            step = min(quantile * math.sqrt(variance), LONGEST_FIRST_STEP / size)
        # The others follow it as the information says, where that has any digits.
        shift = shift / variance if variance > 0 and not limit else unit
        least, minimise = self._profile(feature, k)

        @cache
        def root(value: float) -> float:
            if value == best:
                return 0.0
            solution = minimise(value, theta + (value - best) * shift, Control(TOL, MAX_ITER))
            if solution.status not in ("converged", "separated") and not solution.gap < NEAR_ENOUGH:
                raise ArithmeticError(
                    f"A fit along the profile did not converge ({solution.status})."
                )
            return math.sqrt(max(2 * (solution.value - least), 0))

        reach = FURTHEST / size + 2 * abs(best)
        lower = -math.inf if limit < 0 else _find_end(root, quantile, best, -step, reach)
        upper = math.inf if limit > 0 else _find_end(root, quantile, best, step, reach)
        scale = self.refit.scales[feature]
        return lower * scale, upper * scale, root(0.0)

    def _profile(self, feature: int, k: int) -> tuple[float, Callable[..., Solution]]:
        """The least objective, and what minimises it with this coefficient at a given value."""
        if not self.is_firth:
            return self.refit.loss, partial(self._minimise_plainly, feature, k)
        profile = FirthProfile(self.refit.data, self.is_free, feature)
        return profile.value(self.refit.theta), profile.minimise

    def _minimise_plainly(
        self, feature: int, k: int, held: float, start: np.ndarray, control: Control
    ) -> Solution:
        """The coefficient that is held becomes an offset."""
        data, fixed = self.refit.data, np.zeros(start.shape)
        fixed[feature, k] = held
        offset = data.design.apply(fixed, offset=data.offset, threads=data.threads)[0]
        penalty = self.refit.penalty.pin((feature, k))
        objective = Objective(data.changed(offset=offset), penalty)
        return solve(objective, penalty.project(start), control)


def _find_end(
    root: Callable[[float], float], quantile: float, best: float, step: float, reach: float
) -> float:
    """Where `root` comes to the quantile, on the step's side. Infinite if not within `reach`."""
    near, far = best, best + step
    while root(far) < quantile:
        if abs(far - best) >= reach:
            return math.copysign(math.inf, step)
        growth = LEAST_GROWTH * quantile / root(far) if root(far) else MOST_GROWTH
        near, far = far, best + (far - best) * min(max(growth, LEAST_GROWTH), MOST_GROWTH)
    return brentq(lambda value: root(value) - quantile, near, far, xtol=END_DIGITS * abs(step))
