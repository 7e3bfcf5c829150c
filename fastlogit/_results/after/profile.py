"""Intervals and tests from the profile likelihood (Venzon and Moolgavkar, 1988).

Under Firth's method the penalty keeps the whole information (Heinze and Schemper, 2002).
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np
from scipy.optimize import brentq

from ..._inference.covariance import require_room
from ..._inference.firth import FirthObjective, minimise_firth
from ..._inference.information import Information, submatrix
from ..._objective.objective import Objective
from ..._solvers.control import Control
from ..._solvers.strategy import solve
from ..by_term import ByTerm
from ..estimates import against_reference, normal_quantile, require_no_effects
from ..hypotheses import find_terms, require_trust_in_likelihood
from ..summary import compared_classes, two_sided
from ..tables import Page
from .rows import OwnRows, Refit

TOL, MAX_ITER = 1e-12, 1000
FURTHEST = 1e4  # A profile that is level after scores have moved this far has no end.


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
        self.refit, self.is_firth, self.is_free = refit, is_firth, refit.penalty.is_movable()
        data, self.least = refit.data, refit.loss
        require_room(data)
        self.information = Information(submatrix(data.hessian(refit.theta), self.is_free.T))
        squares = data.flat().diagonal(np.zeros((len(refit.theta), 1)), False)[:, 0]
        self.sizes = np.sqrt(squares / squares[0])
        if is_firth:
            self.firth = FirthObjective(Objective(data, refit.penalty))
            self.least = self.firth.answer(refit.theta).loss

    def follow(self, feature: int, k: int, limit: int, quantile: float) -> tuple[float, ...]:
        """(lower, upper, the root of the statistic at zero)"""
        theta, unit, shift = self.refit.theta, *np.zeros((2, *self.is_free.shape))
        unit[feature, k], best = 1, theta[feature, k]
        shift.T[self.is_free.T] = self.information.solve(unit.T[self.is_free.T][None])[0]
        variance, size = shift[feature, k], self.sizes[feature]
        step = min(quantile * math.sqrt(variance), 10 / size) if variance > 0 else 1 / size
        # The others follow it as the information says, where that has any digits.
        shift = shift / variance if variance > 0 and not limit else unit

        @cache
        def root(value: float) -> float:
            start = theta + (value - best) * shift
            loss = self.least if value == best else self._held(feature, k, value, start)
            return math.sqrt(max(2 * (loss - self.least), 0))

        ends = []
        for side in (-1, 1):
            near, far = best, best + side * step
            while (
                side != limit
                and root(far) < quantile
                and abs(far - best) * size < FURTHEST + 2 * abs(best) * size
            ):
                near, far = (
                    far,
                    best + (far - best) * min(max(1.2 * quantile / (root(far) or 1e-9), 1.2), 3),
                )
            is_open = side == limit or root(far) < quantile
            ends.append(
                side * math.inf
                if is_open
                else brentq(lambda b: root(b) - quantile, near, far, xtol=1e-7 * step)
            )
        return ends[0] * self.refit.scales[feature], ends[1] * self.refit.scales[feature], root(0.0)

    def _held(self, feature: int, k: int, value: float, start: np.ndarray) -> float:
        """The least objective with one coefficient at this value, which becomes an offset."""
        data, fixed = self.refit.data, np.zeros(start.shape)
        fixed[feature, k], penalty = value, self.refit.penalty.pin((feature, k))
        data = data.changed(
            offset=data.design.apply(fixed, offset=data.offset, threads=data.threads)[0]
        )
        control, start = Control(TOL, MAX_ITER), penalty.project(start)
        if self.is_firth:
            solution = minimise_firth(self.firth.on(data, penalty), start, control)
        else:
            solution = solve(Objective(data, penalty), start, control)
        if solution.status not in ("converged", "separated") and not solution.gap < 1e-6:
            raise ArithmeticError(f"A fit along the profile did not converge ({solution.status}).")
        return solution.value
