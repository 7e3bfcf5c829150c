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
PLINK_MISSING = -9  # How PLINK's own reader does, in every type.
OTHER_MISSING = -1  # Others' mark in int8. It is also a value, in the coding -1, 0, 1.
LARGEST_DOSAGE = 2
BAND = 512  # Rows whose cache lines serve all the columns of a run.


class CandidateBlock(NamedTuple):
    columns: Any  # (n, m): an array, which may be masked, or a CSC matrix.
    names: tuple[str, ...] | None = None

    @property
    def size(self) -> int:
        return int(self.columns.shape[1])

    def take(self, part: slice, missing: float | None) -> tuple[np.ndarray, float]:
        """(some columns, each contiguous; the number in them that stands for a missing value)"""
        columns = self.columns[:, part]
        columns = columns.toarray(order="F") if is_sparse(columns) else columns
        stored_type = columns.dtype
        columns = as_numbers(columns, "candidates")
        if abs(columns.strides[0]) > abs(columns.strides[1]):
            columns = _by_columns(columns)
        if missing is not None and math.isnan(missing):  # The caller vouches for every number.
            return columns, missing
        if missing is None:
            mark = BED_MISSING if columns.dtype == np.int8 else math.nan
        else:
            mark = _as_stored(missing, stored_type)
        _refuse_other_marks(columns, mark)
        return columns, mark


def _as_stored(mark: float, stored_type: np.dtype) -> float:
    """A narrow float holds only the nearest number to -999.9."""
    if stored_type.kind != "f" or abs(mark) > float(np.finfo(stored_type).max):
        return float(mark)
    return float(stored_type.type(mark))


def _refuse_other_marks(columns: np.ndarray, mark: float) -> None:
    """In any column that would be calls or dosages but for some reader's marks."""
    if columns.dtype.kind in "bu":
        return
    lowest = np.fmin.reduce(columns, axis=0)
    if not (lowest < 0).any():
        return
    suspects = [PLINK_MISSING, BED_MISSING]
    if columns.dtype == np.int8 and columns.max() == LARGEST_DOSAGE:
        suspects.append(OTHER_MISSING)
    suspects = [suspect for suspect in suspects if suspect != mark]
    for suspect in suspects:
        if not (lowest <= suspect).any() or not (columns == suspect).any():
            continue
        marked = columns[:, (columns == suspect).any(axis=0)]
        is_no_dosage = (marked < 0) | (marked > LARGEST_DOSAGE)
        is_no_mark = ~np.isin(marked, [*suspects, mark])
        if not (is_no_dosage & is_no_mark).any(axis=0).all():
            raise ValueError(
                f"candidates look like genotypes, with {suspect} for a missing call. Pass "
                f"missing_value={suspect}, or missing_value=np.nan if that is a value."
            )


def _by_columns(columns: np.ndarray) -> np.ndarray:
    turned = np.empty(columns.shape, columns.dtype, "F")
    for first in range(0, len(columns), BAND):
        turned[first : first + BAND] = columns[first : first + BAND]
    return turned


def is_iterator(candidates: Any) -> bool:
    """Or a list of blocks, as opposed to a list of rows."""
    if isinstance(candidates, list | tuple):
        return bool(candidates) and len(getattr(candidates[0], "shape", ())) == 2
    is_container = hasattr(candidates, "shape") or hasattr(candidates, "__array__")
    return hasattr(candidates, "__iter__") and not (is_container or is_table(candidates))


def read_blocks(candidates: Any, n_rows: int) -> Iterator[CandidateBlock]:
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
        yield CandidateBlock(part, names and names[first : first + part.shape[1]])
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
