"""One fit to a Dask array or data frame."""

from __future__ import annotations

from typing import Any

from ._api.fitting import fit_problem
from ._api.options import Options
from ._api.reporting import advising_on_missing
from ._api.sources import pose_partitions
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
    ordinal : short for `family="ordinal"`
    **options : the other options of `fastlogit.fit`. `threads` applies to each task.

    Returns
    -------
    Model : its `n_passes` is the number of rounds over the partitions.
    """
    settings = Options.of(options, "fit", family="ordinal" if ordinal else None)
    per_row = {
        "y": y,
        "weights": weights,
        "sampling_weights": sampling_weights,
        "offset": offset,
        "clusters": clusters,
    }
    return fit_problem(pose_partitions(X, per_row, settings), settings)
