"""One fit to a Dask array or data frame."""

from __future__ import annotations

from functools import partial
from typing import Any

from ._api.families import ordinal_options
from ._api.options import Options
from ._api.reporting import advising_on_missing
from ._api.stream import fit_source, learn_formula, reading_of
from ._data.optional import require
from ._results.model import Model

__all__ = ["fit"]


@advising_on_missing
def fit(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    sampling_weights: Any = None,
    offset: Any = None,
    clusters: Any = None,
    ordinal: bool = False,
    **options: Any,
) -> Model:
    """Fit the same model as `fastlogit.fit` would, on the current client or the local scheduler.

    Partitions stay where they are. Only coefficients, sums and a bounded sample travel.

    Parameters
    ----------
    X : a Dask array, with dense or SciPy sparse blocks, or a Dask data frame
        Or a formula, and then y is that data frame.
    y, weights, sampling_weights, offset, clusters : names of X's columns, which is safest
        Dask arrays or series with the partitions of X are paired with its rows by position.
        Where X is an array with known chunks, they may have any chunks, or be in memory.
    ordinal : whether to fit the model of `fastlogit.fit_ordinal`
    **options : the other options of `fastlogit.fit`. `threads` applies to each task.

    Returns
    -------
    Model : its `n_passes` is the number of rounds over the partitions.
    """
    dask = require("dask", "dask")
    from ._sources.partitions import Partitions, reduce_tables

    text, X = (X, y) if isinstance(X, str) else (None, X)
    if not (dask.is_dask_collection(X) and hasattr(X, "to_delayed")):
        raise TypeError(
            f"X must be a Dask array or data frame, not {type(X).__name__}. "
            "For data in memory, use fastlogit.fit."
        )
    if X.ndim != 2:
        raise ValueError(f"X must have 2 dimensions, not {X.ndim}.")
    settings = Options.of(options, "fit")
    settings = ordinal_options(settings) if ordinal else settings
    columns = {
        "y": y,
        "weights": weights,
        "sampling_weights": sampling_weights,
        "offset": offset,
        "clusters": clusters,
    }
    learnt = None
    if text is not None:
        del columns["y"]
        learnt = learn_formula(text, X, columns, partial(reduce_tables, X, columns), settings)
    return fit_source(Partitions(X, columns, reading_of(settings), learnt), settings)
