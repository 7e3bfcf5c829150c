"""Proportional odds, on rows in memory, in a stream or on a cluster."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from numpy.typing import ArrayLike

from .._results.families import OrdinalModel
from .families import fit_ordinal_problem, ordinal_options
from .options import Options
from .problem import pose, read_data
from .reporting import advising_on_missing


@advising_on_missing
def fit_ordinal(
    X: Any,
    y: Any = None,
    *,
    weights: ArrayLike | None = None,
    sampling_weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    **options: Any,
) -> OrdinalModel:
    """Fit proportional odds: P(y ≤ k) = sigmoid(thresholds[k] - x·w - offset).

    Parameters
    ----------
    X : as in `fit` or `fastlogit.dask.fit`, or a formula, or the batches of `fit_stream`
    y : (n,) numbers, or an ordered categorical. Each distinct value is a level.
    weights, sampling_weights, offset, clusters, **options : as in `fit`
        It does not take `intercept`, `reference`, `solver`, `firth`, `absorb` or `l1_groups`.
    """
    per_row = {
        "y": y, "weights": weights, "sampling_weights": sampling_weights, "offset": offset,
        "clusters": clusters,
    }  # fmt: skip
    extras = {name: values for name, values in per_row.items() if name != "y"}
    if callable(X) and y is None:
        from .stream import fit_stream

        return fit_stream.__wrapped__(X, ordinal=True, **extras, **options)  # type: ignore[attr-defined]
    if hasattr((y if isinstance(X, str) else X).__class__, "__dask_graph__"):
        lazily = import_module("fastlogit.dask").fit.__wrapped__
        return lazily(X, y, ordinal=True, **extras, **options)
    settings = ordinal_options(Options.of(options, "fit_ordinal"))
    return fit_ordinal_problem(pose(read_data(X, per_row, settings), settings), settings)
