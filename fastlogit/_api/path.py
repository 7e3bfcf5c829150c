"""Fits along a sequence of penalty strengths."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.matrices import as_numbers
from .._data.messages import require_choice
from .._kernels.orthant import carry_on
from .._kernels.recycling import Recycling
from .._objective.batch import Batch
from .._objective.costs import require_memory
from .._objective.evaluation import Request, Sketch, Structure
from .._objective.objective import Memory, Objective
from .._objective.penalty import Penalty
from .._results.model import Model
from .._solvers.recipes import Recipes
from .._solvers.working_set import Screen, needs_working_set
from .fit import Fitted, fit_quietly
from .options import Options, require_count
from .options import strengths as non_negative
from .problem import Problem, read_problem
from .progress import progress_bar
from .reporting import report

RUN = 12  # Strengths that share a working set.


@dataclass(frozen=True, eq=False, repr=False)
class Path(Sequence[Model]):
    """One `Model` for each of `strengths`."""

    strengths: np.ndarray
    models: tuple[Model, ...]

    def __len__(self) -> int:
        return len(self.models)

    def __getitem__(self, index: Any) -> Any:
        return self.models[index]

    def __repr__(self) -> str:
        ends = f"{self.strengths[0]:.3g} to {self.strengths[-1]:.3g}"
        return f"<fastlogit.Path: {len(self)} models, strengths {ends}>"

    @property
    def coef(self) -> np.ndarray:
        """(strengths, rows of a model's `coef`, features)"""
        return np.array([model.coef for model in self.models])

    @property
    def intercept(self) -> np.ndarray:
        return np.array([model.intercept for model in self.models])

    @property
    def converged(self) -> np.ndarray:
        return np.array([model.converged for model in self.models])

    @property
    def gap(self) -> np.ndarray:
        return np.array([model.gap for model in self.models])

    @property
    def classes(self) -> np.ndarray:
        return self.models[0].classes

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.models[0].feature_names


def fit_path(
    X: Any,
    y: Any,
    l1_ratio: float = 1.0,
    strengths: int | ArrayLike = 100,
    *,
    standardize: bool = True,
    penalty_factors: ArrayLike = 1.0,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    **options: Any,
) -> Path:
    """Fit at each of several strengths, each from the last one's solution.

    A strength s means l1 = s · l1_ratio and l2 = s · (1 - l1_ratio).

    Parameters
    ----------
    strengths : their values, or how many to space evenly on a log scale
        The first of those is the least at which L1 zeroes every coefficient.
    standardize : whether to penalise each numeric column on the scale of its own deviation
        Coefficients come back in X's units either way.
    penalty_factors : a multiplier of the strength for each column of X. Zero leaves it free.
    weights, offset, clusters, **options : as in `fit`, except for `l1` and `l2`
    """
    settings = Options.of(options, "fit_path")
    problem = read_problem(X, y, weights, offset, settings, clusters)
    family = Family(problem, settings, l1_ratio, penalty_factors, standardize)
    values = family.strengths(strengths)
    with progress_bar(settings.progress, "fit", len(values)) as advance, Recycling():
        fits = family.fit(values, advance=advance)
    report_each(fits, settings)
    return Path(values, tuple(fit.model for fit in fits))


def report_each(fits: Sequence[Fitted], options: Options) -> None:
    """One warning for each kind of trouble, and not one for each strength."""
    for fit in {(fit.model.status, fit.model.aliased): fit for fit in fits}.values():
        report(*fit, options)


class Family:
    """A problem with the shape of a penalty, whose strength is left open."""

    problem: Problem
    options: Options
    l1_ratio: float
    factors: np.ndarray
    standardize: bool
    unit: Penalty  # At a strength of 1.

    def __init__(
        self,
        problem: Problem,
        options: Options,
        l1_ratio: float,
        factors: ArrayLike = 1.0,
        standardize: bool = False,
    ) -> None:
        if not (isinstance(l1_ratio, Real) and 0 <= l1_ratio <= 1):
            raise ValueError(f"l1_ratio must be a number from 0 to 1, not {l1_ratio!r}.")
        if np.any(options.l1) or np.any(options.l2) or options.firth:
            raise ValueError(
                "l1, l2 and firth do not apply to a path. Its penalty is set by strengths, "
                "l1_ratio and penalty_factors."
            )
        require_choice("standardize", standardize, (True, False))
        self.problem, self.l1_ratio, self.standardize = problem, float(l1_ratio), standardize
        self.factors = non_negative("penalty_factors", factors, problem.schema.n_columns)
        if not self.factors.any():
            raise ValueError("penalty_factors are all zero, so no strength has any effect.")
        self.options = options.but(progress=False)
        unit = options.but(l1=self.factors * l1_ratio, l2=self.factors * (1 - l1_ratio))
        self.unit = problem.penalty(unit, _deviations(problem) if standardize else None)

    def on(self, problem: Problem, options: Options) -> Family:
        return Family(problem, options, self.l1_ratio, self.factors, self.standardize)

    def strengths(self, wanted: Any) -> np.ndarray:
        if isinstance(wanted, Integral):
            require_count("strengths", wanted)
            self._require_room(int(wanted))
            return self._spaced(int(wanted))
        values = as_numbers(wanted, "strengths").astype(np.float64)
        if values.ndim != 1 or not len(values) or not ((values >= 0) & (values < np.inf)).all():
            raise ValueError(
                "strengths must be a count, or a list of finite numbers, none negative."
            )
        self._require_room(len(values))
        return values

    def _require_room(self, count: int) -> None:
        size = count * (24.0 * self.problem.data.shape.unknowns + 2000)
        require_memory(size, f"A path of {count:,} models", "Use fewer strengths.")

    def _spaced(self, count: int) -> np.ndarray:
        unit, shape = self.unit, self.problem.data.shape
        sizes = unit.l1 / self.l1_ratio if self.l1_ratio else np.sqrt(unit.l2)
        exact = self.options.but(tol=1e-13, covariance=None, callback=None)
        theta = fit_quietly(self.problem, exact, penalty=unit.pin(sizes > 0)).solution.theta
        gradient = Objective(self.problem.data, unit).evaluate(theta).gradient
        slopes = abs(gradient).max(axis=1)[sizes > 0] / sizes[sizes > 0]
        steepest = float(slopes.max(initial=0)) * (1 + 1e-9) or 1.0
        is_tall = shape.rows > shape.columns
        if self.l1_ratio >= 0.01:
            top = steepest / self.l1_ratio
            return np.geomspace(top, top * (1e-4 if is_tall else 1e-2), count)
        # L2 zeroes nothing. It is measured against the curvature, which goes as a slope squared.
        curvature = max(steepest**2 / self.problem.total_weight, steepest * self.standardize)
        return np.geomspace(100 * curvature, 1e-4 * curvature, count)

    def fit(
        self,
        strengths: np.ndarray,
        guide: Sequence[Fitted] | None = None,
        memory: Memory | None = None,
        advance: Callable[[int], object] = lambda count: None,
    ) -> list[Fitted]:
        """Strongest first. `guide` is the same path on similar rows, and shows where it turns."""
        memory, order = memory or Memory(), np.argsort(-strengths, kind="stable").tolist()
        fits: dict[int, Fitted] = {}
        screen, done = self._screen(strengths), 0
        while done < len(order):
            run = order[done : done + (RUN if screen and done else 1)]
            penalties = [self.unit.scaled(strengths[index]) for index in run]
            if screen and done:
                memory.working_set = screen.choose(penalties[-1], strengths[run[-1]])
            for position, (index, penalty) in enumerate(zip(run, penalties, strict=True), done):
                start = _start(
                    order[max(0, position - 2) : position + 1], strengths, fits, guide, penalty
                )
                fits[index] = fit_quietly(self.problem, self.options, memory, penalty, start)
            memory.working_set, sound = None, len(run)
            if screen and len(order) > 1:
                thetas = [fits[index].solution.theta for index in run]
                sound = screen.check(
                    list(zip(strengths[run], penalties, thetas, strict=True)), done > 0
                )
            done += sound
            advance(sound)
        return [fits[index] for index in range(len(order))]

    def _screen(self, strengths: np.ndarray) -> Screen | None:
        objective = Objective(self.problem.data, self.unit.scaled(strengths.min()))
        is_wide = self.options.solver != "newton" and needs_working_set(
            objective, Recipes(objective)
        )
        return Screen(objective) if is_wide else None


def _start(
    indices: list[int],
    strengths: np.ndarray,
    fits: dict[int, Fitted],
    guide: Sequence[Fitted] | None,
    penalty: Penalty,
) -> np.ndarray | None:
    """For the last of these points, from the one or two before it."""
    *before, index = indices
    if index in fits:  # It left a feature out, but is still the nearest.
        return fits[index].solution.theta
    if not before:
        return penalty.project(guide[index].solution.theta) if guide else None
    past = [fits[each].solution.theta for each in before]
    if guide:
        turn = guide[before[-1]].solution.theta, guide[index].solution.theta
        return _carry_on(penalty, past[-1], *turn)
    first, middle, last = strengths[[before[0], before[-1], index]].tolist()
    is_even = (
        len(past) == 2 and last > middle / 2 and abs(first * last - middle**2) < middle**2 / 100
    )
    return _carry_on(penalty, past[-1], *past) if is_even else past[-1]


def _carry_on(
    penalty: Penalty, theta: np.ndarray, before: np.ndarray, after: np.ndarray
) -> np.ndarray:
    if penalty.is_smooth:
        return penalty.project(theta + after - before)
    moved = carry_on(penalty, theta, before, after)
    return moved if penalty.pinned is None and theta.shape[1] == 1 else penalty.project(moved)


def _deviations(problem: Problem) -> np.ndarray:
    """Of the design's numeric columns, in X's units; 1 for levels, constants and the intercept."""
    data = problem.data
    assert isinstance(data, Batch)
    labels = np.zeros(data.shape.rows, np.int32)  # At zero, every row has the same curvature.
    flat = data.changed(
        design=data.design.canonical(), labels=labels, shares=None, offset=None, width=1
    )
    request = Request(gradient=False, sketch=Sketch(Structure.DIAGONAL))
    sums = flat.evaluate(np.zeros((data.shape.size, 1)), None, request, False)
    if not np.isfinite(sums.diagonal).all():
        data.refuse(problem.schema)
    means, squares = (moment[:, 0] / sums.first[0] for moment in (sums.first, sums.diagonal))
    variances = squares - means**2
    varies = variances > 1e-14 * squares
    varies[1 + data.shape.dense :] &= not problem.schema.levels
    deviations = np.sqrt(np.where(varies, variances, 1))
    if problem.scale is not None:
        deviations[1 : 1 + len(problem.scale)] /= problem.scale
    return deviations
