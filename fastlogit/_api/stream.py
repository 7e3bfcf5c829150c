"""One fit to more rows than memory holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from .._data.formula.reading import Learnt, Reduce, learn_in_batches, parse_for
from .._results.model import Model
from .._sources.pieces import PER_ROW, naming, unpack
from .._sources.source import Reading, Source
from .._sources.stream import Stream, Tables, peeked
from .families import fit_ordinal_problem, ordinal_options
from .fitting import fit_problem
from .options import Options
from .problem import Problem, require_absorbing
from .reporting import advising_on_missing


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
    ordinal : whether to fit the model of `fit_ordinal`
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
    settings = ordinal_options(settings) if ordinal else settings
    batches, first = peeked(batches)
    if not (isinstance(first, tuple | list) and len(first) > 1 and isinstance(first[0], str)):
        del first  # Or it would stay in memory.
        return fit_source(Stream(batches, reading_of(settings)), settings)
    with naming("batch 0"):
        text, table, extras = unpack(first)
    tables = Tables(batches, text)
    learnt = learn_formula(text, table, extras, tables.reduce, settings)
    del first, table, extras
    model = fit_source(Stream(partial(tables.under, learnt), reading_of(settings)), settings)
    model.n_passes = tables.n_reads
    return model


def learn_formula(text: str, table: Any, per_row: Any, reduce: Reduce, options: Options) -> Learnt:
    """It settles `options.intercept` and `baseline`."""
    parsed = parse_for(text, table, per_row)
    require_absorbing(parsed.absorbed, False)
    learnt = learn_in_batches(parsed, reduce, options.missing, options.intercept, options.baseline)
    options.intercept, options.baseline = learnt.has_intercept, learnt.baseline
    return learnt


def reading_of(options: Options) -> Reading:
    return Reading(
        options.intercept,
        options.reference,
        options.missing,
        options.threads,
        options.dialect.is_ordinal,
    )


def fit_source(source: Source, options: Options) -> Model:
    options.settle_covariance(source.weighting, source.has_clusters)
    layout, n_dropped = source.layout, source.first_read.n_dropped
    problem = Problem(
        source, layout.schema, layout.classes, layout.transform, source.weighting, n_dropped
    ).weigh_classes(options.class_weight)
    problem.require_two_classes()
    source.keep_batches()
    model = (fit_ordinal_problem if options.dialect.is_ordinal else fit_problem)(problem, options)
    model.n_passes = source.n_reads
    return model
