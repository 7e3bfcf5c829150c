"""The entry point of proportional odds."""

from __future__ import annotations

from typing import Any, cast

from ..._api.fit import fit
from .model import OrdinalModel


def fit_ordinal(X: Any, y: Any = None, **options: Any) -> OrdinalModel:
    """Fit proportional odds: P(y ≤ k) = sigmoid(thresholds[k] - x·w - offset).

    Parameters
    ----------
    X : as in `fit`, so also a formula, a Dask collection, or the batches of `fit_stream`
    y : (n,) numbers, or an ordered categorical. Each distinct value is a level.
    **options : as in `fit`, except for `intercept`, `reference`, `firth` and `absorb`
    """
    return cast(OrdinalModel, fit(X, y, family="ordinal", **options))
