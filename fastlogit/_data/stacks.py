"""The data of many models, laid out as ranges of rows in flat arrays."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .design import Design
from .matrices import as_numbers, is_sparse, is_table, read_design
from .schema import Schema
from .targets import Counts, encode, read_offset, read_target, read_weights

X_ROW, ROWS, Y_ROW, WEIGHT_ROW, OFFSET_ROW = range(5)


@dataclass
class Stack:
    """`places` has a row for each model: where its rows start in each array, and their number."""

    design: Design
    schema: Schema
    classes: np.ndarray
    labels: np.ndarray | None
    shares: np.ndarray | None
    weights: np.ndarray | None
    offset: np.ndarray | None
    places: np.ndarray = field(init=False)
    is_invalid: np.ndarray = field(init=False)  # The models with a missing label, weight or offset.
    clusters: tuple[np.ndarray, np.ndarray] | None = None  # Laid out as X is.
    groups: np.ndarray | None = None

    @property
    def n_scores(self) -> int:
        return 1 if len(self.classes) <= 2 else len(self.classes)


def read_stack(
    X: Any, y: Any, groups: Any, weights: Any, offset: Any, clusters: Any, threads: int | None
) -> Stack:
    """Broadcasts a leading axis over X, y, weights and offset, or splits their rows by group."""
    X, groups = split_groups(X, groups)
    if is_sparse(X) or is_table(X) or np.ndim(X) != 3:
        (design, schema), x_count = read_design(X), None
        n = design.n_rows
    else:
        X = as_numbers(X, "X")
        x_count, n, p = X.shape
        design, schema = read_design(X.reshape(x_count * n, p))
    if not design.n_rows or not schema.n_columns:
        raise ValueError("X is empty.")

    y_count, y = (None, y) if isinstance(y, Counts) else _flatten(y, "y", n)
    weight_count, weights = _flatten(weights, "weights", n)
    y, bad_y = _quarantine(y)
    weights, bad_weights = _quarantine(None if weights is None else as_numbers(weights, "weights"))
    classes, labels, shares, trials, _ = read_target(y, None, n * (y_count or 1), y_count or 1)
    weights = read_weights(weights, n * (weight_count or 1))
    if trials is not None:
        weights = trials if weights is None else (weights.reshape(-1, n) * trials).ravel()
    n_scores, offset_count = 1 if len(classes) <= 2 else len(classes), None
    if offset is not None and (offset := as_numbers(offset, "offset")).ndim == 2 + (n_scores > 1):
        offset_count, offset = _flatten(offset, "offset", n, (n_scores,) * (n_scores > 1))
    offset, bad_offsets = _quarantine(offset)
    offset = read_offset(offset, n * (offset_count or 1), n_scores)

    counts = {"X": x_count, "y": y_count, "weights": weight_count, "offset": offset_count}
    stacked = {name: count for name, count in counts.items() if count is not None}
    if (groups is None) != bool(stacked):
        raise ValueError(
            "fit_many needs either groups, or a leading axis of models: X of shape (B, n, p), "
            "or y or weights of shape (B, n)."
        )
    stack = Stack(design, schema, classes, labels, shares, weights, offset)
    if clusters is not None:
        distinct, codes, _ = encode(clusters, "clusters", n)
        stack.clusters = distinct, np.tile(codes, x_count or 1)
    bad_rows = bad_y, bad_weights, bad_offsets
    if groups is not None:
        return _split(stack, *encode(groups, "groups", n), bad_rows, threads)

    total = max(stacked.values())
    if set(stacked.values()) - {1, total}:
        raise ValueError(f"The leading axes give different numbers of models: {stacked}.")
    x_row, *others = (np.arange(total) * n * (count == total) for count in counts.values())
    stack.places = np.column_stack([x_row, np.full(total, n), *others]).astype(np.intp)
    stack.is_invalid = np.zeros(total, bool)
    for bad in bad_rows:
        stack.is_invalid |= False if bad is None else bad.reshape(-1, n).any(axis=1)
    return stack


def split_groups(X: Any, groups: Any) -> tuple[Any, Any]:
    """Takes the groups out of a table, if they are given as the name of a column."""
    if not isinstance(groups, str):
        return X, groups
    from .tables import as_frame

    if not is_table(X) or groups not in (frame := as_frame(X)).columns:
        raise ValueError(f"groups is {groups!r}, but X has no column of that name.")
    return frame.drop(groups).to_native(), frame.get_column(groups).to_native()


def order_by_group(codes: np.ndarray) -> np.ndarray | None:
    """The rows, group by group. None if they are in that order already."""
    if (codes[:-1] <= codes[1:]).all():
        return None
    return codes.astype(np.min_scalar_type(codes.max())).argsort(kind="stable")  # A radix sort.


def _split(
    stack: Stack,
    groups: np.ndarray,
    codes: np.ndarray,
    sizes: np.ndarray,
    bad_rows: tuple[Any, ...],
    threads: int | None,
) -> Stack:
    if (order := order_by_group(codes)) is not None:
        stack.design = stack.design.take(order, threads)
        for name in ("labels", "shares", "weights", "offset"):
            if (array := getattr(stack, name)) is not None:
                setattr(stack, name, array.take(order, axis=0))
        stack.clusters = stack.clusters and (stack.clusters[0], stack.clusters[1][order])
    firsts = sizes.cumsum() - sizes
    stack.places = np.column_stack([firsts, sizes, firsts, firsts, firsts]).astype(np.intp)
    stack.groups, stack.is_invalid = groups, np.zeros(len(groups), bool)
    for bad in bad_rows:
        stack.is_invalid[[] if bad is None else codes[bad]] = True
    return stack


def _flatten(values: Any, name: str, n: int, tail: tuple[int, ...] = ()) -> tuple[int | None, Any]:
    """(the length of a leading axis of models if there is one, the values without that axis)"""
    shape = np.shape(values)
    if len(shape) < 2 + len(tail) or (shape == (n, 1) and n > 1):
        return None, values
    if shape[1:] != (n, *tail) or not shape[0]:
        wanted = ", ".join(map(str, ("models", n, *tail)))
        raise ValueError(f"{name} must have shape ({wanted}), not {shape}.")
    return shape[0], np.asanyarray(values).reshape(-1, *tail)


def _quarantine(values: Any) -> tuple[Any, np.ndarray | None]:
    """Replaces numbers that are not finite, so that they spoil only their own model.

    Also returns the rows that had them.
    """
    if values is None or not hasattr(values, "__array__") or _is_text(values):
        return values, None
    array = np.asanyarray(values)
    if array.dtype.kind != "f" or (good := np.isfinite(array)).all() or not good.any():
        return values, None
    return np.where(good, array, array[good][0]), ~good.reshape(len(array), -1).all(axis=1)


def _is_text(series: Any) -> bool:
    """Converting a series of strings would be slow, and for nothing."""
    kind = str(getattr(series, "dtype", getattr(series, "type", ""))).lower()
    return any(word in kind for word in ("str", "cat", "enum", "dict", "object"))
