"""One fit to more rows than memory holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from .._results.model import Model
from .._sources.pieces import PER_ROW
from .._sources.source import Reading, Source
from .._sources.stream import Stream
from .fit import fit_problem
from .options import Options
from .problem import Problem
from .reporting import advising_on_missing


@advising_on_missing
def fit_stream(batches: Callable[[], Iterable[tuple[Any, ...]]], **options: Any) -> Model:
    """Fit the same model as `fit` would, in a few reads of a source that comes in batches.

    Only three batches and a bounded sample are in memory at a time.

    Parameters
    ----------
    batches : a function that returns a fresh iterator of (X, y) or (X, y, {per-row options})
        X and y are as in `fit`, and the per-row options are "weights", "sampling_weights",
        "offset" and "clusters". Each may be the name of a column.
        Every call must give the same rows, in any order. Batches may be empty or sorted.
    **options : the other options of `fit`

    Returns
    -------
    Model : its `n_passes` is the number of times that `batches` was called.
    """
    if not callable(batches):
        raise TypeError(
            "batches must be a function that returns a fresh iterator, because the rows are read "
            f"more than once, but it is a {type(batches).__name__}. Pass a generator function "
            "without calling it, or `lambda: a_list`."
        )
    for name in PER_ROW:
        if options.pop(name, None) is not None:
            raise TypeError(f'{name} belongs to the batches: yield (X, y, {{"{name}": ...}}).')
    settings = Options.of(options, "fit_stream")
    return fit_source(Stream(batches, reading_of(settings)), settings)


def reading_of(options: Options) -> Reading:
    return Reading(options.intercept, options.reference, options.missing, options.threads)


def fit_source(source: Source, options: Options) -> Model:
    options.settle_covariance(source.weighting, source.has_clusters)
    layout, n_dropped = source.layout, source.first_read.n_dropped
    problem = Problem(
        source, layout.schema, layout.classes, layout.transform, source.weighting, n_dropped
    ).weigh_classes(options.class_weight)
    problem.require_two_classes()
    source.keep_batches()
    model = fit_problem(problem, options)
    model.n_passes = source.n_reads
    return model
