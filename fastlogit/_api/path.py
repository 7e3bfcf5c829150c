"""Fits along a sequence of penalty strengths."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core import tuning
from .._core.penalty import Penalty
from .._data.arrays import as_numbers
from .._data.memory import require_memory
from .._kernels.linalg import inner
from .._objective.batch import Batch
from .._objective.objective import Objective, WarmStart
from .._results.model import Model
from .._solvers.control import Control, Solution
from .._solvers.strategy import solve_all_columns
from .._solvers.working_set import WorkingSets, needs_working_sets
from .fitting import Fitted, fit_quietly, make_control, make_model, refusing_bad_values
from .options import MAX_ITER, Dialect, Options, PerColumn, require_count
from .options import strengths as non_negative
from .problem import Problem, read_problem
from .progress import progress_bar
from .reporting import advising_on_missing, report

PATH_DIALECT = Dialect("Give every column a strength and a penalty factor above zero", False)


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


@advising_on_missing
def fit_path(
    X: Any,
    y: Any,
    l1_ratio: float = 1.0,
    strengths: int | ArrayLike = 100,
    *,
    standardize: bool = True,
    penalty_factors: PerColumn = 1.0,
    weights: ArrayLike | None = None,
    sampling_weights: ArrayLike | None = None,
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
    penalty_factors : a multiplier of the strength for each column of X, in order or by name
        Zero leaves a column free.
    weights, sampling_weights, offset, clusters, **options : as in `fit`, except for `l1` and `l2`
    """
    settings = Options.of(options | {"standardize": standardize}, "fit_path")
    settings.dialect = PATH_DIALECT
    problem = read_problem(X, y, weights, offset, settings, clusters, sampling_weights)
    path = PenaltyPath(problem, settings, l1_ratio, penalty_factors)
    values = path.strengths(strengths)
    with progress_bar(settings.progress, "fit", len(values)) as advance:
        fits = path.fit(values, advance=advance)
    report_each(fits, settings)
    return Path(values, tuple(fit.model for fit in fits))


def report_each(fits: Sequence[Fitted], options: Options) -> None:
    """One warning for each kind of trouble, and not one for each strength."""
    for fit in {(fit.model.status, fit.model.aliased): fit for fit in fits}.values():
        report(*fit, options)


class PenaltyPath:
    """A problem with the shape of a penalty, whose strength is left open."""

    problem: Problem
    options: Options
    shows_progress: bool
    l1_ratio: float
    factors: np.ndarray
    unit: Penalty  # At a strength of 1.

    def __init__(
        self,
        problem: Problem,
        options: Options,
        l1_ratio: float,
        factors: PerColumn = 1.0,
    ) -> None:
        if not (isinstance(l1_ratio, Real) and 0 <= l1_ratio <= 1):
            raise ValueError(f"l1_ratio must be a number from 0 to 1, not {l1_ratio!r}.")
        if np.any(options.l1) or np.any(options.l2) or options.firth:
            raise ValueError(
                "l1, l2 and firth do not apply to a path. Its penalty is set by strengths, "
                "l1_ratio and penalty_factors."
            )
        if not problem.schema.n_columns:
            raise ValueError("X has no columns, so no strength has any effect. Use fastlogit.fit.")
        self.problem, self.l1_ratio = problem, float(l1_ratio)
        self.factors = non_negative("penalty_factors", factors, problem.schema, 1.0)
        if not self.factors.any():
            raise ValueError("penalty_factors are all zero, so no strength has any effect.")
        self.options, self.shows_progress = options.but(progress=False), options.progress
        unit = options.but(l1=self.factors * l1_ratio, l2=self.factors * (1 - l1_ratio))
        self.unit = problem.penalty(unit)

    def on(self, problem: Problem, options: Options) -> PenaltyPath:
        return PenaltyPath(problem, options, self.l1_ratio, self.factors)

    @property
    def starts_at_zero(self) -> bool:
        """Whether there is enough L1 for the first of the spaced strengths to zero everything."""
        return self.l1_ratio >= 0.01

    def smallest_scale(self) -> float:
        """The strength that holds back the narrowest column, over that for the widest."""
        if self.options.standardize:
            return 1.0
        deviations = self.problem.deviations()[1:]
        return float(deviations.min() / deviations.max()) ** (1 if self.starts_at_zero else 2)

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
        size = count * (24.0 * self.problem.data.shape.n_params + 2000)
        require_memory(size, f"A path of {count:,} models", "Use fewer strengths.")

    def _spaced(self, count: int) -> np.ndarray:
        unit, shape = self.unit, self.problem.data.shape
        sizes = (unit.l1 / self.l1_ratio if self.l1_ratio else np.sqrt(unit.l2))[:, 0]
        free = np.flatnonzero(sizes == 0)
        data = self.problem.data
        assert isinstance(data, Batch)
        theta = unit.project(np.zeros(unit.shape))  # Bounds may exclude zero.
        theta[free] = 0
        rest = data.restricted(theta if theta.any() else None, free)
        with refusing_bad_values(self.problem):
            part = Objective(rest, unit.select(free).simplified())
            theta[free] = solve_all_columns(part, None, Control(1e-13, MAX_ITER)).theta
        gradient = Objective(data, unit).evaluate(theta).gradient * unit.is_movable()
        if not np.isfinite(gradient).all():
            data.refuse(self.problem.schema)
        if not unit.is_smooth:  # A slope into a bound moves nothing.
            gradient *= np.where(gradient < 0, theta < unit.upper, theta > unit.lower)
        slopes = abs(gradient).max(axis=1)[sizes > 0] / sizes[sizes > 0]
        if unit.is_grouped:
            slopes = unit.group_norms(gradient) * self.l1_ratio
        steepest = float(slopes.max(initial=0)) * (1 + 1e-9) or 1.0
        is_tall = shape.rows > shape.columns
        if self.starts_at_zero:
            top = steepest / self.l1_ratio
            return np.geomspace(top, top * (1e-4 if is_tall else 1e-2), count)
        # L2 zeroes nothing. It is measured against the curvature, which goes as a slope squared.
        curvature = max(
            steepest**2 / self.problem.total_weight, steepest * self.options.standardize
        )
        return np.geomspace(100 * curvature, 1e-4 * curvature, count)

    def fit(
        self,
        strengths: np.ndarray,
        guide: Sequence[Fitted] | None = None,
        warm: WarmStart | None = None,
        advance: Callable[[int], object] = lambda count: None,
    ) -> list[Fitted]:
        """Strongest first. `guide` is the same path on similar rows, and shows where it turns."""
        order, problem, options = np.argsort(-strengths, kind="stable"), self.problem, self.options
        values, warm = strengths[order].tolist(), warm or WarmStart()
        turns = guide and [guide[index].solution.theta for index in order]
        fits: list[Fitted] = []
        whole = Objective(problem.data, self.unit)
        has_sets = needs_working_sets(whole) and not problem.has_one_class
        sets = WorkingSets(whole, solve_all_columns) if has_sets else None

        def start_after(run: Sequence[Solution]) -> np.ndarray | None:
            past = [solution.theta for solution in [*(fit.solution for fit in fits[-3:]), *run]]
            return _start(self.unit, values, len(fits) + len(run), past, turns)

        while len(fits) < len(values):
            done = len(fits)
            run = [value for value in values[done : done + 1 + int(tuning.PATH_RUN)] if value]
            if sets is None or not run:
                penalty = self.unit.scaled(values[done])
                fits.append(fit_quietly(problem, options, warm, penalty, start_after([])))
            else:
                penalties, whole.n_passes = [self.unit.scaled(value) for value in run], 0
                controls = [make_control(problem, options) for _ in run]
                with refusing_bad_values(problem):
                    solutions = sets.solve(penalties, start_after, controls)
                for whole.penalty, solution, control in zip(
                    penalties, solutions, controls, strict=False
                ):
                    fits.append(
                        Fitted(make_model(problem, whole, solution, control, options), solution)
                    )
            advance(len(fits) - done)
        return [fits[place] for place in order.argsort()]


def _start(
    penalty: Penalty, strengths: list[float], index: int, past: list[np.ndarray], guide: Any
) -> np.ndarray | None:
    """For a point of a path, from those before it."""
    if not past:
        return penalty.project(guide[index]) if guide else None
    if guide:
        change = guide[index] - guide[index - 1]
    else:
        first, middle, last = strengths[max(index - 2, 0)], strengths[index - 1], strengths[index]
        if len(past) < 2 or not (
            last > middle / 2 and abs(first * last - middle**2) < middle**2 / 100
        ):
            return past[-1]
        change = past[-1] - past[-2]
        if len(past) > 2:
            # Near separation θ goes as log(strength), and near a finite optimum as the strength.
            before = past[-2] - past[-3]
            growth = inner(change, before) / (inner(before, before) or 1)
            change *= min(max(growth, last / middle), 1)
    moved = past[-1] + change
    if not penalty.is_smooth:  # Under L1 nothing leaves zero or passes through it.
        moved *= (past[-1] != 0 if penalty.is_grouped else moved * past[-1] > 0) | (penalty.l1 == 0)
    return penalty.project(moved)
