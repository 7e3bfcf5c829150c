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
from .findings import make_model
from .fitting import Fitted, fit_quietly, make_control, refusing_bad_values
from .options import MAX_ITER, Dialect, Options, PerColumn, require_count
from .options import strengths as non_negative
from .posing import Absorb, pose_any
from .problem import Problem
from .progress import progress_bar
from .reporting import advising_on_missing, report

PATH_DIALECT = Dialect("Give every column a strength and a penalty factor above zero", False)
LEAST_L1_RATIO = 0.01  # With less, no sensible strength zeroes every coefficient.
FREE_TOLERANCE = 1e-13  # Of the fit to the columns that have no penalty.
PAST_THE_CORNER = 1 + 1e-9  # So that rounding leaves no coefficient at the first strength.
TALL_RANGE, WIDE_RANGE = 1e-4, 1e-2  # From the first strength to the last, as in glmnet.
RIDGE_RANGE = 100, 1e-4  # The first and the last strength of L2, beside the curvature.
EVEN_SPACING = 0.01  # The relative slack within which three strengths are in geometric series.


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
    def thresholds(self) -> np.ndarray:
        return np.array([model.thresholds for model in self.models])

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
    y: Any = None,
    l1_ratio: float = 1.0,
    strengths: int | ArrayLike = 100,
    *,
    standardize: bool = True,
    penalty_factors: PerColumn = 1.0,
    weights: ArrayLike | None = None,
    sampling_weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    groups: Any = None,
    absorb: Absorb = None,
    **options: Any,
) -> Path:
    """Fit at each of several strengths, each from the last one's solution.

    A strength s means l1 = s · l1_ratio and l2 = s · (1 - l1_ratio).

    Parameters
    ----------
    X, y : as in `fit`, so also a stream or a Dask collection
    strengths : their values, or how many to space evenly on a log scale
        The first of those is the least at which L1 zeroes every coefficient.
    standardize : whether to penalise each numeric column on the scale of its own deviation
        Coefficients come back in X's units either way.
    penalty_factors : a multiplier of the strength for each column of X, in order or by name
        Zero leaves a column free.
    weights, sampling_weights, offset, clusters, groups, absorb : as in `fit`
    **options : those of `fit`, such as `family`, except for `l1` and `l2`
    """
    settings = Options.of(options | {"standardize": standardize}, "fit_path")
    settings.dialect = PATH_DIALECT
    per_row = {
        "y": y,
        "weights": weights,
        "sampling_weights": sampling_weights,
        "offset": offset,
        "clusters": clusters,
        "groups": groups,
    }
    problem = pose_any(X, per_row, settings, absorb)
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
        if problem.schema.n_columns == len(problem.schema.absorbed):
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
        return self.l1_ratio >= LEAST_L1_RATIO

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
        unit, rows = self.unit, self.problem.rows
        sizes = (unit.l1 / self.l1_ratio if self.l1_ratio else np.sqrt(unit.l2))[:, 0]
        with refusing_bad_values(self.problem):
            theta = self._without_penalised(sizes == 0)
        gradient = Objective(rows, unit).evaluate(theta).gradient * unit.is_movable()
        if not np.isfinite(gradient).all():
            self.problem.data.refuse(self.problem.schema)
        if not unit.is_smooth:  # A slope into a bound moves nothing.
            gradient *= np.where(gradient < 0, theta < unit.upper, theta > unit.lower)
        slopes = unit.entry_slopes(gradient, sizes, self.l1_ratio)
        steepest = float(slopes.max(initial=0)) * PAST_THE_CORNER
        if steepest == 0:  # No strength then matters, so any grid serves.
            steepest = 1.0
        if self.starts_at_zero:
            top = steepest / self.l1_ratio
            is_tall = rows.shape.rows > self.problem.schema.n_features
            return np.geomspace(top, top * (TALL_RANGE if is_tall else WIDE_RANGE), count)
        # L2 zeroes nothing. It is measured against the curvature, which goes as a slope squared.
        curvature = steepest**2 / self.problem.total_weight
        if self.options.standardize:
            curvature = max(curvature, steepest)
        return np.geomspace(RIDGE_RANGE[0] * curvature, RIDGE_RANGE[1] * curvature, count)

    def _without_penalised(self, is_free: np.ndarray) -> np.ndarray:
        """The optimum at an infinite strength."""
        unit, rows, free = self.unit, self.problem.rows, np.flatnonzero(is_free)
        theta = unit.project(np.zeros(unit.shape))
        control = Control(FREE_TOLERANCE, MAX_ITER, polish=True)
        theta[free] = 0
        held = theta if theta.any() else None  # Bounds may exclude zero.
        if isinstance(rows, Batch) and rows.columns_block is None:  # A copy of a few columns.
            part = Objective(rows.restricted(held, free), unit.select(free).simplified())
            theta[free] = solve_all_columns(part, None, control).theta
            return theta
        rows = rows if held is None else rows.map(_with_scores_as_offset, held)
        whole = Objective(rows, unit.scaled(0).pin(~is_free).simplified())
        return theta + solve_all_columns(whole, None, control).theta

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
        whole = Objective(problem.rows, self.unit)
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
                for penalty, solution, control in zip(penalties, solutions, controls, strict=False):
                    whole.penalty = penalty
                    model = make_model(problem, whole, solution, control, options)
                    fits.append(Fitted(model, solution))
            advance(len(fits) - done)
        return [fits[place] for place in order.argsort()]


def _with_scores_as_offset(batch: Batch, theta: np.ndarray) -> Batch:
    return batch.changed(offset=batch.scores(theta))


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
        is_even = abs(first * last - middle**2) < EVEN_SPACING * middle**2
        if len(past) < 2 or not is_even or last <= middle / 2:
            return past[-1]
        change = past[-1] - past[-2]
        if len(past) > 2:
            # Near separation θ goes as log(strength), and near a finite optimum as the strength.
            before = past[-2] - past[-3]
            growth = inner(change, before) / (inner(before, before) or 1)
            change *= min(max(growth, last / middle), 1)
    return penalty.project(penalty.keep_support(past[-1] + change, past[-1]))
