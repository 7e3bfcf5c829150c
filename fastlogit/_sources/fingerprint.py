"""Tells whether two reads gave the same rows, in whatever order and whatever batches."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._kernels.labels import hash_rows
from .pieces import Piece

MODULUS = 1 << 64


def fingerprint(piece: Piece) -> int:
    """The sum of a hash of each row. Integers add up exactly, in any order."""
    design, target = piece.design, piece.target
    others = [target.shares, target.weights, piece.offset]
    if design.sparse is not None:
        others.append(_hash_sparse(piece))
    if target.labels is not None:
        others.append(_hash_values(target.classes).take(target.labels))
    if piece.clusters is not None:
        others.append(_hash_values(piece.clusters[0]).take(piece.clusters[1]))
    arrays = [array for array in (*design.panels, *others) if array is not None]
    return int(_mix(_hash_rows(design.n_rows, arrays)).sum())


def checksum(piece: Piece) -> int:
    """Quicker, but blind to order. It tells whether arrays that were kept have been written to."""
    design, total = piece.design, 0
    for array in (*design.panels, *(design.sparse or ())[:3], piece.target.weights, piece.offset):
        if array is not None and array.itemsize <= 8:
            total += int(array.view(f"u{array.itemsize}").sum(dtype=np.uint64))
    return total % MODULUS


def _mix(values: np.ndarray) -> np.ndarray:
    for _ in range(2):
        values = (values ^ values >> 31) * np.uint64(0x9E3779B97F4A7C15)
    return values ^ values >> 31


def _keys(first: int, count: int) -> np.ndarray:
    return _mix(np.arange(first + 1, first + 1 + count, dtype=np.uint64)) | 1


def _hash_rows(n_rows: int, arrays: Iterable[np.ndarray]) -> np.ndarray:
    """As of one table that has all their columns."""
    hashes, column = np.zeros(n_rows, np.uint64), 0
    for array in arrays:
        table = array.reshape(n_rows, -1) if array.ndim == 1 else array
        table = table.astype(np.float64) if table.itemsize > 8 else table
        hash_rows(table.view(f"u{table.itemsize}"), _keys(column, table.shape[1]), hashes)
        column += table.shape[1]
    return hashes


def _hash_values(values: Any) -> np.ndarray:
    if isinstance(values, np.ndarray) and values.dtype.names:
        return _hash_rows(len(values), [_hash_values(values[name]) for name in values.dtype.names])
    if isinstance(values, np.ndarray) and values.dtype.kind in "biufSUMm":
        table = np.ascontiguousarray(values).view(np.uint8).reshape(len(values), -1)
        return _hash_rows(len(values), [table])
    # Python's own hash differs from one process to the next.
    return np.array([zlib.crc32(str(value).encode()) for value in values], np.uint64)


def _hash_sparse(piece: Piece) -> np.ndarray:
    """A level is known by its value, because its code depends on the batch."""
    design, schema = piece.design, piece.schema
    starts, indices, values, _ = design.sparse
    numeric = _keys(design.n_dense, schema.n_numeric - design.n_dense)
    levels = [_mix(_hash_values(own) + np.uint64(j)) | 1 for j, own in schema.levels.items()]
    keys = np.concatenate([numeric, *levels])
    if starts is None:
        return _hash_rows(design.n_rows, [keys.take(indices)])
    used = slice(starts[-1])
    entries = _hash_rows(int(starts[-1]), [values[used, None]]) * keys.take(indices[used])
    return np.diff(np.append(np.uint64(0), entries.cumsum())[starts])
