"""One fit, of any family, to rows that are anywhere."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from .._results.model import Model
from .._solvers.control import Iteration
from .fitting import fit_problem
from .options import MAX_ITER, Options, PerColumn
from .posing import pose_any
from .reporting import advising_on_missing


@advising_on_missing
def fit(
    X: Any,
    y: Any = None,
    *,
    family: str = "logit",
    groups: Any = None,
    l2: PerColumn = 0.0,
    l1: PerColumn = 0.0,
    l1_groups: Any = None,
    standardize: bool = False,
    weights: ArrayLike | None = None,
    sampling_weights: ArrayLike | None = None,
    class_weight: Mapping[Any, float] | str | None = None,
    offset: ArrayLike | None = None,
    missing: str = "error",
    intercept: bool = True,
    solver: str = "auto",
    reference: Any = None,
    bounds: tuple[PerColumn | None, PerColumn | None] | Mapping[Any, Any] | None = None,
    firth: bool = False,
    covariance: str | None = None,
    clusters: ArrayLike | None = None,
    absorb: str | Sequence[str] = (),
    baseline: Mapping[Any, Any] | None = None,
    tol: float | None = None,
    start: Model | tuple[ArrayLike, ArrayLike] | None = None,
    max_iter: int = MAX_ITER,
    threads: int | None = None,
    progress: bool = False,
    callback: Callable[[Iteration], object] | None = None,
) -> Model:
    """Fit a logistic regression: binary or multinomial, or that of another `family`.

    It minimises the negative log-likelihood plus Σ (l2 w² / 2 + l1 |w|). Intercepts are never
    penalised. Columns need no scaling.

    Parameters
    ----------
    X : (n, p) array-like, SciPy sparse matrix, or pandas, Polars or Arrow table
        A table's string and categorical columns get one coefficient for each level.
        Or a formula, such as "late ~ hour * origin | carrier", and then y is its table.
        Or a Dask collection, or with no y, the function that `fit_stream` takes.
    y : (n,) labels of any type, proportions in [0, 1], or `Counts`
        It and the other per-row arguments may name columns of X, which then are not features.
    family : "logit", or "ordinal" or "conditional" for `fit_ordinal`'s or `fit_conditional`'s model
    groups : (n,) labels, or names of columns: the matched sets of `family="conditional"`
    l2, l1 : a number, one for each column of X, or a mapping or Series by column name
    l1_groups : a label for each column of X, a mapping by name, or "columns" for one group each
        L1 is then l1 · √size · ‖w‖ for each group, which takes in its columns' levels and classes.
    standardize : whether to penalise each numeric column on the scale of its own deviation
    weights : (n,) frequencies. With proportions they are the numbers of trials.
    sampling_weights : (n,), such as a survey's. They imply `covariance="robust"`.
    class_weight : {label: a factor for its rows' weights}, or "balanced"
    offset : (n,) for two classes, or (n, K). It is added to the scores.
    missing : "error", or "drop" to leave out the rows that have a missing value anywhere
    intercept : whether to fit one
    solver : "auto", "gd", "lbfgs", "newton" or "newton-cg"
    reference : the class that the odds are against
        Of two, it comes first in `classes`. Of more, it is by default the last without a penalty,
        and there is none with one.
    bounds : (lower, upper), each None or like `l2`, or {column: (lower, upper)}
    firth : whether to use Firth's bias reduction, which is finite under separation
    covariance : "classical" or "robust", for the errors in `Model.summary`
    clusters : (n,) labels of correlated groups of rows, or two such columns for two-way clusters
        They imply `covariance="robust"`.
    absorb : columns whose levels each get a fixed effect, in `Model.effects` and not in `coef`
    baseline : {column: level}, the levels that get no coefficient
        By default, the first level of each unpenalised categorical column.
    tol : the relative distance of the objective from its optimum that the fit must prove
        By default min(1e-6, 0.01 / n), where n is the larger of the rows and their weight.
    start : a `Model`, matched by name, or (coef, intercept). It changes only the time taken.
    max_iter : the most iterations, which under `firth` is for each descent
    threads : by default, the CPUs that the process may use. It never changes the result.
    progress : whether to show a progress bar
    callback : called with each `Iteration`. A true result stops the fit.

    Warns
    -----
    ConvergenceWarning, SeparationWarning, RankWarning
    """
    options = Options(
        family=family,
        l2=l2,
        l1=l1,
        l1_groups=l1_groups,
        standardize=standardize,
        class_weight=class_weight,
        missing=missing,
        intercept=intercept,
        solver=solver,
        reference=reference,
        bounds=bounds,
        firth=firth,
        covariance=covariance,
        baseline=baseline,
        tol=tol,
        start=start,
        max_iter=max_iter,
        threads=threads,
        progress=progress,
        callback=callback,
    )
    per_row = {
        "y": y,
        "weights": weights,
        "sampling_weights": sampling_weights,
        "offset": offset,
        "clusters": clusters,
        "groups": groups,
    }
    return fit_problem(pose_any(X, per_row, options, absorb), options)


@advising_on_missing
def fit_stream(
    batches: Callable[[], Iterable[tuple[Any, ...]]], *, ordinal: bool = False, **options: Any
) -> Model:
    """Fit the same model as `fit` would, in a few reads of a source that comes in batches.

    Only three batches and a bounded sample are in memory at a time.

    Parameters
    ----------
    batches : a function that returns a fresh iterator of (X, y) or (X, y, {per-row options})
        X and y are as in `fit`, or a formula and a table. The per-row options are "weights",
        "sampling_weights", "offset" and "clusters". Each may be the name of a column.
        Every call must give the same rows, in any order. Batches may be empty or sorted.
    ordinal : short for `family="ordinal"`
    **options : the other options of `fit`

    Returns
    -------
    Model : its `n_passes` is the number of times that `batches` was called.
    """
    from .._sources.pieces import PER_ROW
    from .sources import pose_stream

    per_row = {name: options.pop(name, None) for name in PER_ROW}
    settings = Options.of(options, "fit_stream", family="ordinal" if ordinal else None)
    return fit_problem(pose_stream(batches, per_row, settings), settings)
