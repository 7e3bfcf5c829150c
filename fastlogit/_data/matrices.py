"""The door through which every X comes in."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NoReturn

import numpy as np

from .arrays import as_numbers
from .design import Design, Sparse
from .messages import BadValueError, MissingValueError
from .schema import Schema
from .values import is_records, is_sparse, is_table

LARGEST_VALUE = 1e150  # Its square still fits in a float64.


def read_design(
    X: Any,
    known: Schema | None = None,
    unseen: str = "error",
    excluded: Collection[str] = (),
    lenient: bool = False,
    categorical: Collection[str] = (),
) -> tuple[Design, Schema]:
    """X without the `excluded` columns, and its schema. With a `known` one, X is matched to it.

    A fit has its repeated sparse entries summed here, once. A prediction reads them only once.
    """
    if known is not None and known.formula is not None:
        return known.formula.read(X, unseen), known
    if type(X) is not np.ndarray and is_table(X):
        from .tables import read_table

        return read_table(
            X,
            known=known,
            unseen=unseen,
            excluded=excluded,
            lenient=lenient,
            categorical=categorical,
        )
    design = _read_sparse(X) if is_sparse(X) else _read_dense(X)
    if known is None:
        return design.canonical(), Schema(design.n_columns)
    if known.levels:
        raise TypeError("X must be a table, because the model has categorical columns.")
    known.require_columns(design.n_columns)
    return design, known


def _read_dense(X: Any) -> Design:
    if type(X) is not np.ndarray and is_records(X):
        raise TypeError("Only predictions take dicts. Make X a table, as pandas.DataFrame(X) does.")
    if isinstance(X, str):
        raise TypeError(f"X is the text {X!r}, but this function takes no formula.")
    array = as_numbers(X, "X")
    if array.ndim != 2:
        raise ValueError(
            f"X must have 2 dimensions, but its shape is {array.shape}. Reshape your data: "
            "np.asarray(X).reshape(-1, 1) is one column, and .reshape(1, -1) is one row."
        )
    return Design(len(array), (array,))


def _read_sparse(X: Any) -> Design:
    if X.ndim != 2:
        raise ValueError(f"X must have 2 dimensions, but its shape is {X.shape}.")
    as_numbers(np.empty(0, X.dtype), "X")
    if X.format != "csr":
        _check_before_conversion(X)
        X = X.tocsr()
    return Design(X.shape[0], (), Sparse.of(X))


def _check_before_conversion(X: Any) -> None:
    """SciPy's converters trust their indices, and its constructors and checks alter their input."""
    try:
        if X.format == "coo":
            type(X)((X.data, X.coords), shape=X.shape)
        elif X.format in ("csc", "bsr"):
            type(X)((X.data, X.indices, X.indptr), shape=X.shape).check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"X is corrupt: {error}") from None


def refuse_values(design: Design, schema: Schema, context: str = "") -> NoReturn:
    """Names the cell of X that made a result NaN or infinite."""
    cell = design.find_cell(np.inf) or design.find_cell(LARGEST_VALUE)
    if cell is None:
        raise BadValueError(
            f"The scores overflow{context}: X, the weights or the offset is too large."
        )
    row, column, value = cell
    where = f"in row {row}, {schema.describe(int(schema.sources[column]))}{context}"
    if np.isnan(value):
        raise MissingValueError(f"X has a missing value (NaN) {where}.")
    if np.isinf(value):
        raise BadValueError(f"X has an infinite value ({value}) {where}. Values must be finite.")
    raise BadValueError(f"X has a value too large to compute with ({value:.3g}) {where}.")
