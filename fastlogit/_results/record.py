"""What a model keeps of its fit, for its summary."""

from __future__ import annotations

import math
import zlib
from typing import Any, NamedTuple

import numpy as np

UNDETERMINED = 2
MARKED_ROWS = 1 << 18


class Inference(NamedTuple):
    """The fields' names are part of the file format."""

    method: str = "likelihood"  # Or "firth", "penalised" or "bounded".
    has_intercept: bool = True
    reference: int | None = None  # The class that was asked for.
    total_weight: float = math.nan
    loglik: float = math.nan
    loglik_saturated: float = math.nan  # Of the model that fits each row exactly.
    loglik_null: float = math.nan
    errors: str | None = None  # "classical", "robust" or "clustered", where they were computed.
    n_clusters: int | None = None
    covariance: np.ndarray | None = None
    # Under separation, int8 laid out as `Summary.coef`: the sign of each infinite term, else 0.
    limits: np.ndarray | None = None
    has_offset: bool = False
    counts_rows: bool = True  # Whether the weights are frequencies, as AIC and BIC need.
    n_sampled: int | None = None  # The rows with any weight, where those are sampling weights.
    rows_mark: int | None = None  # See `mark_rows`.
    n_absorbed: int = 0  # The rank of the absorbed columns.
    n_uninformative: int = 0  # The rows that were dropped because their group alone predicts them.
    # For each absorbed level, int8: the sign of an infinite effect, `UNDETERMINED`, or else 0.
    effect_limits: np.ndarray | None = None
    family: str = "logit"
    threshold_errors: np.ndarray | None = None
    threshold_limits: np.ndarray | None = None  # As `limits`.

    @property
    def is_regular(self) -> bool:
        """Whether the method's estimates are, in the limit, normal about the truth."""
        return self.method in ("likelihood", "firth")

    def suits_firth(self, n_classes: int) -> bool:
        """Whether the same fit could have had Firth's method."""
        is_classical = self.errors in (None, "classical") and self.counts_rows
        is_plain = self.family == "logit" and not self.n_absorbed
        return n_classes == 2 and self.method == "likelihood" and is_classical and is_plain


def mark_rows(data: Any) -> int:
    """A checksum that tells most sets of rows apart, however their classes are numbered."""
    some = slice(None, None, 1 + data.shape.rows // MARKED_ROWS)
    outcomes = data.shares[some, 0] if data.labels is None else data.labels[some]
    mark = zlib.crc32(outcomes[1:] != outcomes[:-1])
    if data.weights is not None and (weights := data.weights[some]).min() < weights.max():
        mark = zlib.crc32(weights.astype(np.float32), mark)
    return mark


class Unidentified(NamedTuple):
    """What predicts in place of the NaN coefficients of `fit_many`. `Models` has a leading axis."""

    stand_ins: np.ndarray  # (rows of coef, terms): an optimum of the model's own rows.
    is_absent: np.ndarray  # For each level of each column, whether those rows lack it.
    thresholds: np.ndarray  # Those of the same optimum.


class Errors(NamedTuple):
    """Parts of `Inference` for many models, each with their leading axis."""

    covariance: np.ndarray
    loglik_null: np.ndarray
    loglik_saturated: np.ndarray
    n_sampled: np.ndarray | None
