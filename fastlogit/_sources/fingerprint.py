"""Tells whether two reads gave the same rows, in whatever order and whatever batches."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._data.design import Sparse
from .pieces import Piece, sparse_part

MODULUS = 1 << 64


def fingerprint(piece: Piece) -> int:
    """The sum of a hash of each row. Integers add up exactly, in any order."""
    design, target = piece.design, piece.target
    hashes, column = np.zeros(design.n_rows, np.uint64), 0
    others = [target.shares, target.weights, piece.offset]
    if (sparse := sparse_part(design)) is not None:
        others.append(_hash_sparse(sparse, piece.schema.levels.values()))
    if target.labels is not None:
        others.append(_hash_values(target.classes).take(target.labels))
    if piece.clusters is not None:
        others.append(_hash_values(piece.clusters[0]).take(piece.clusters[1]))
    for array in (*design.panels, *others):
        if array is not None:
            table = array.reshape(design.n_rows, -1)
            hashes += _hash_rows(table, column)
            column += table.shape[1]
    return int(_mix(hashes).sum())


def _mix(values: np.ndarray) -> np.ndarray:
    for _ in range(2):
        values = (values ^ values >> 31) * np.uint64(0x9E3779B97F4A7C15)
    return values ^ values >> 31


def _keys(columns: np.ndarray) -> np.ndarray:
    return _mix(columns.astype(np.uint64) + 1) | 1


def _bits(array: np.ndarray) -> np.ndarray:
    """The bytes of a float64 are reversed: at the top, two changes of sign would cancel."""
    array = array.astype(np.float64) if array.itemsize > 8 else array
    order = ">" if array.dtype == np.float64 else "<"
    return array.view(f"{order}u{array.itemsize}")


def _hash_rows(table: np.ndarray, first_column: int = 0) -> np.ndarray:
    keys = _keys(first_column + np.arange(table.shape[1]))
    return np.einsum("ij,j->i", _bits(table), keys, dtype=np.uint64)


def _hash_values(values: Any) -> np.ndarray:
    if isinstance(values, np.ndarray) and values.dtype.kind in "biufSUMm":
        return _hash_rows(np.ascontiguousarray(values).view(np.uint8).reshape(len(values), -1))
    # Python's own hash differs from one process to the next.
    return np.array([zlib.crc32(str(value).encode()) for value in values], np.uint64)


def _hash_sparse(sparse: Sparse, levels: Iterable[tuple[Any, ...]]) -> np.ndarray:
    if sparse.starts is None or sparse.values is None:
        return _hash_rows(np.concatenate([*map(_hash_values, levels)]).take(sparse.indices))
    used = slice(sparse.starts[-1])
    entries = _bits(sparse.values[used]) * _keys(sparse.indices[used])
    return np.diff(np.append(np.uint64(0), entries.cumsum())[sparse.starts])
