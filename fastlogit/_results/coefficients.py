"""The coefficients of many models: a (models, scores, features) array, or sparse rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._data.values import is_sparse

STORES = {"float64": 8, "float32": 4, "sparse": 0}  # The bytes that a zero takes.


class SparseRows:
    """Collects models in any order, as an array would. One that is never given is NaN."""

    def __init__(self, shape: tuple[int, int, int]) -> None:
        self.shape = shape
        self.models: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def __setitem__(self, indices: Any, values: Any) -> None:
        indices = np.atleast_1d(indices).tolist()
        every = np.broadcast_to(values, (len(indices), *self.shape[1:]))
        for index, coef in zip(indices, every, strict=True):
            rows, columns = coef.nonzero()
            counts = np.bincount(rows, minlength=len(coef))
            self.models[index] = coef[rows, columns], columns.astype(np.int32), counts


def blank(shape: tuple[int, int, int], store: str) -> Any:
    return SparseRows(shape) if store == "sparse" else np.full(shape, np.nan, store)


def finished(coef: Any) -> Any:
    """`SparseRows` become a CSR matrix, with the rows of each model's `coef` in turn."""
    if not isinstance(coef, SparseRows):
        return coef
    from scipy.sparse import csr_array

    count, n_scores, n_features = coef.shape
    coef[[index for index in range(count) if index not in coef.models]] = np.nan
    parts = zip(*(coef.models.pop(index) for index in range(count)), strict=True)
    values, columns, counts = map(np.concatenate, parts)
    return csr_array(
        (values, columns, np.append(0, counts.cumsum())), (count * n_scores, n_features)
    )


def some_models(coef: Any, n_scores: int, models: slice) -> np.ndarray:
    """As a float64 array, which may be a view."""
    if not is_sparse(coef):
        return coef[models].astype(np.float64, copy=False)
    first, stop, _ = models.indices(coef.shape[0] // n_scores)
    rows = coef[first * n_scores : stop * n_scores].toarray()
    return rows.reshape(stop - first, n_scores, coef.shape[1])
