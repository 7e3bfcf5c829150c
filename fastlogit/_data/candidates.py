"""The candidates of a scan, as blocks of numeric columns."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .arrays import as_numbers
from .design import Design
from .values import is_series, is_sparse, is_table

BED_MISSING = -127  # How bed-reader marks a missing call in int8.
OTHER_MISSING = (-1, -9)  # Other readers' marks, which could also be values.


class Block(NamedTuple):
    columns: Any  # (n, m): an array, which may be masked, or a CSC matrix.
    names: tuple[str, ...] | None = None

    @property
    def size(self) -> int:
        return int(self.columns.shape[1])

    def take(self, part: slice, missing: float | None) -> tuple[np.ndarray, float]:
        """(some columns, each contiguous; the number in them that stands for a missing value)"""
        columns = self.columns[:, part]
        columns = columns.toarray(order="F") if is_sparse(columns) else columns
        columns = as_numbers(columns, "candidates")
        if abs(columns.strides[0]) > abs(columns.strides[1]):
            columns = _by_columns(columns)
        if missing is not None or columns.dtype != np.int8:
            return columns, math.nan if missing is None else missing
        if (mark := int(columns.min())) in OTHER_MISSING and columns.max() == 2:
            raise ValueError(
                f"candidates look like genotypes, with {mark} for a missing call. Pass "
                f"missing_value={mark}, or missing_value=np.nan if that is a value."
            )
        return columns, BED_MISSING


def _by_columns(columns: np.ndarray) -> np.ndarray:
    """In bands of rows, whose cache lines then serve all the columns."""
    turned = np.empty(columns.shape, columns.dtype, "F")
    for first in range(0, len(columns), 512):
        turned[first : first + 512] = columns[first : first + 512]
    return turned


def is_iterator(candidates: Any) -> bool:
    """Or a list of blocks, as opposed to a list of rows."""
    if isinstance(candidates, list | tuple):
        return bool(candidates) and len(getattr(candidates[0], "shape", ())) == 2
    is_container = hasattr(candidates, "shape") or hasattr(candidates, "__array__")
    return hasattr(candidates, "__iter__") and not (is_container or is_table(candidates))


def read_blocks(candidates: Any, n_rows: int) -> Iterator[Block]:
    """Of one array, sparse matrix or table. A memory map is not read yet."""
    names = None
    if is_table(candidates):
        from .matrices import read_design

        design, schema = read_design(candidates)
        for column, kind in schema.kinds.items():
            if kind != "blank":
                raise TypeError(
                    f"candidates has the categorical {schema.describe(column)}. Each candidate "
                    "is one number for each row, so pass its indicator columns."
                )
        parts, names = _parts_in_order(design, schema), schema.names
    elif is_sparse(candidates):
        parts = [candidates.reshape(-1, 1).tocsc() if candidates.ndim == 1 else candidates.tocsc()]
    else:
        is_plain = isinstance(candidates, np.ndarray) and candidates.dtype.kind in "biuf"
        array = candidates if is_plain else as_numbers(candidates, "candidates")
        if is_series(candidates) and getattr(candidates, "name", None):
            names = (str(candidates.name),)
        parts = [array[:, None] if array.ndim == 1 else array]
    first = 0
    for part in parts:
        if part.ndim != 2 or part.shape[0] != n_rows:
            raise ValueError(
                f"candidates must have X's {n_rows} rows and a column for each model, "
                f"not shape {part.shape}."
            )
        yield Block(part, names and names[first : first + part.shape[1]])
        first += part.shape[1]


def _parts_in_order(design: Design, schema: Any) -> list[Any]:
    """A table's columns, with NaN for those that have no value at all."""
    parts = [*design.panels]
    if schema.n_numeric > design.n_dense:
        parts.append(design.sparse.to_csr()[:, : schema.n_numeric - design.n_dense].tocsc())
    if not schema.levels:
        return parts
    columns = [
        part[:, [j]] if is_sparse(part) else part[:, j : j + 1]
        for part in parts
        for j in range(part.shape[1])
    ]
    for blank in schema.levels:
        columns.insert(blank, np.broadcast_to(np.nan, (design.n_rows, 1)))
    return columns
