"""The data of many models, laid out as ranges of rows in flat arrays."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from .arrays import as_array, as_numbers, missing_rows, take_rows
from .design import Design
from .inputs import (
    Inputs,
    PerRow,
    drop_missing,
    has_rows,
    pair_rows,
    require_some_rows,
    review_columns,
    review_target,
    rows_missing_from,
    rows_of,
    without_unused_levels,
)
from .labels import encode_clusters, encode_groups
from .matrices import read_design
from .outcomes import Indicators, declared_orders, indicator_values, read_labels
from .schema import Schema
from .targets import Counts, given_weights, read_offset, read_target, read_weights, weighting_of
from .values import is_masked, is_sparse, is_table, names_of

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
    weighting: str
    places: np.ndarray = field(init=False)
    is_invalid: np.ndarray = field(init=False)  # The models with a missing label, weight or offset.
    n_dropped: np.ndarray = field(init=False)
    clusters: tuple[np.ndarray, np.ndarray] | None = None  # Laid out as X is.
    indicators: Indicators | None = None  # In place of `labels`.
    groups: np.ndarray | None = None
    label_names: tuple[str, ...] | None = None
    group_names: tuple[str, ...] = ()  # Of several columns.

    def of_models(self, indices: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
        """(`labels`, `places`) that serve these models."""
        places = self.places[indices]
        if self.indicators is None:
            return self.labels, places
        rows, n = places[:, Y_ROW] // places[:, ROWS], places[:, ROWS]
        places[:, Y_ROW] = np.arange(len(places)) * n
        return self.indicators.labels(rows), places


def read_stack(
    X: Any,
    per_row: PerRow,
    missing: str,
    reference: Any,
    threads: int | None,
    family: Any,
) -> Stack:
    """Broadcasts a leading axis over X, y, weights and offset, or splits their rows by group.

    X may be the `Inputs` of a formula, and `per_row` then has only the groups of all its rows.
    `family` is a type of `Family`.
    """
    x_count = None
    if isinstance(X, Inputs):
        inputs = X
    else:
        per_row, named = pair_rows(X, per_row)
        if not (is_sparse(X) or is_table(X)) and np.ndim(X) == 3:
            X = as_numbers(X, "X")
            x_count, X = len(X), X.reshape(X.shape[0] * X.shape[1], X.shape[2])
        inputs = Inputs(*read_design(X, excluded=named), per_row)
    groups, dropping = per_row["groups"], missing == "drop"
    if dropping and groups is not None and x_count is None:
        inputs, dropping = inputs if inputs is X else drop_missing(inputs), False
    require_some_rows(inputs)
    n = inputs.design.n_rows // (x_count or 1)
    stack, counts, bad_rows = _read_flat(inputs, n, dropping, reference, family)
    if stack.clusters is not None:
        stack.clusters = stack.clusters[0], np.tile(stack.clusters[1], x_count or 1)

    counts = {"X": x_count} | counts
    stacked = {name: count for name, count in counts.items() if count is not None}
    if (groups is None) != bool(stacked):
        raise ValueError(
            "fit_many needs either groups, or a leading axis of models: X of shape (B, n, p), "
            "or y or weights of shape (B, n)."
        )
    if groups is not None:
        _split(
            stack,
            *encode_groups(inputs.per_row["groups"], "groups", n, True)[:3],
            bad_rows,
            threads,
        )
        if is_table(groups) and groups.shape[1] > 1:
            stack.group_names = tuple(map(str, names_of(groups)))
        if inputs.is_kept is not None:
            lost = take_rows(groups, np.flatnonzero(~inputs.is_kept & ~missing_rows(groups)))
            labels, _, sizes, *_ = encode_groups(lost, "groups", len(lost))
            dropped = dict(zip(labels.tolist(), sizes, strict=True))
            stack.n_dropped[:] = [dropped.get(group, 0) for group in stack.groups.tolist()]  # type: ignore[union-attr]
        return stack

    total = max(stacked.values())
    if set(stacked.values()) - {1, total}:
        raise ValueError(f"The leading axes give different numbers of models: {stacked}.")
    is_bad = reduce(np.logical_or, (bad.reshape(-1, n) for bad in bad_rows), np.zeros((1, n), bool))
    if stack.weights is not None:  # A row of zero weight may hold anything.
        is_bad = is_bad & (stack.weights.reshape(-1, n) > 0)
    n_bad = np.broadcast_to(is_bad.sum(axis=1), total)
    stack.is_invalid, stack.n_dropped = (
        (n_bad > 0) & (not dropping),
        n_bad * dropping + inputs.n_dropped,
    )
    if dropping and bad_rows:  # The models differ in their rows, so those lose their weight.
        weights = ~is_bad * (1.0 if stack.weights is None else stack.weights.reshape(-1, n))
        stack.weights, counts["weights"] = weights.ravel(), len(weights)
    x_row, *others = (np.arange(total) * n * (count == total) for count in counts.values())
    stack.places = np.column_stack([x_row, np.full(total, n), *others]).astype(np.intp)
    return stack


def one_against_rest(
    design: Design, schema: Schema, labels: np.ndarray, n_classes: int, weights: Any, weighting: str
) -> Stack:
    """A binary model for each class."""
    from scipy.sparse import csr_array

    n, models = design.n_rows, np.arange(n_classes)
    stack = Stack(
        design,
        schema,
        classes=np.arange(2),
        labels=None,
        shares=None,
        weights=weights,
        offset=None,
        weighting=weighting,
    )
    stack.indicators = Indicators(
        csr_array((np.ones(n, bool), (labels, np.arange(n))), (n_classes, n))
    )
    stack.places = np.zeros((n_classes, 5), np.intp)
    stack.places[:, ROWS], stack.places[:, Y_ROW] = n, n * models
    stack.is_invalid, stack.n_dropped = np.zeros(n_classes, bool), np.zeros(n_classes, int)
    return stack


def _read_flat(
    inputs: Inputs, n: int, dropping: bool, reference: Any, family: Any
) -> tuple[Stack, dict[str, int | None], list[np.ndarray]]:
    """(a stack without its places, each argument's number of models, masks of bad rows)"""
    design, schema, per_row = inputs[:3]
    bad_rows: list[np.ndarray] = []

    def quarantined(values: Any) -> Any:
        """Bad rows become copies of a good one, so that they spoil only their own model."""
        if not has_rows(values) or (bad := _find_bad(values, dropping)) is None:
            return values
        bad_rows.append(bad)
        return rows_of(values, _stand_ins(bad))

    y, (name, weights), offset = per_row["y"], given_weights(per_row), per_row["offset"]
    y_count, indicators, label_names = None, None, None
    orders = declared_orders(y) if family.is_ordered else []
    if not isinstance(y, Counts) and (several := read_labels(y, n)):
        (y, label_names), y_count = several, several[0].shape[0]
        # With a stacked X the labels are a small part of the memory, and are quicker read at once.
        values = indicator_values(y) if design.n_rows == n or is_sparse(y) else None
        y, indicators = (y.reshape(-1), None) if values is None else (values, Indicators(y))
    size = len(y) if indicators else n * (y_count or 1)
    target = read_target(
        quarantined(y), None, size, y_count or 1, is_ordered=family.is_ordered, orders=orders
    )
    review_target(target, size)
    classes, labels, shares, trials, *_ = target.arranged(reference)
    if indicators:
        indicators, labels = indicators._replace(is_reversed=bool(classes[0])), None
    weight_count, weights = _flatten(
        None if weights is None else as_numbers(weights, name), name, n
    )
    if has_rows(weights) and (bad := _find_bad(weights, dropping)) is not None:
        bad_rows.append(bad)
        weights = np.where(bad, 1, np.ravel(weights))  # Not zero, which would excuse the row.
    weights = read_weights(weights, n * (weight_count or 1), name)
    has_padding = weights is not None and not weights.all()
    levels = schema.missing_levels if dropping else []
    if (dropping or has_padding) and (lacking := design.rows_with(levels)).any():
        bad_rows.append(lacking)
        design, schema = without_unused_levels(design.take(_stand_ins(lacking)), schema)
    review_columns(schema, n)
    if trials is not None:
        weights = trials if weights is None else (weights.reshape(-1, n) * trials).ravel()
    n_scores, offset_count = family.of(len(classes)).n_scores, None
    if offset is not None and (offset := as_numbers(offset, "offset")).ndim == 2 + (n_scores > 1):
        offset_count, offset = _flatten(offset, "offset", n, (n_scores,) * (n_scores > 1))
    offset = read_offset(quarantined(offset), n * (offset_count or 1), n_scores)
    stack = Stack(
        design,
        schema,
        classes=classes,
        labels=labels,
        shares=shares,
        weights=weights,
        offset=offset,
        weighting=weighting_of(name, weights),
    )
    stack.indicators, stack.label_names = indicators, label_names
    if (clusters := per_row["clusters"]) is not None:
        stack.clusters = encode_clusters(quarantined(clusters) if dropping else clusters, n)
    return stack, {"y": y_count, "weights": weight_count, "offset": offset_count}, bad_rows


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
    bad_rows: list[np.ndarray],
    threads: int | None,
) -> None:
    stack.groups, stack.is_invalid = groups, np.zeros(len(groups), bool)
    for bad in bad_rows:
        stack.is_invalid[codes[bad if stack.weights is None else bad & (stack.weights > 0)]] = True
    if (order := order_by_group(codes)) is not None:
        stack.design = stack.design.take(order, threads)
        for name in ("labels", "shares", "weights", "offset"):
            if (array := getattr(stack, name)) is not None:
                setattr(stack, name, array.take(order, axis=0))
        stack.clusters = stack.clusters and (stack.clusters[0], stack.clusters[1][order])
    firsts = sizes.cumsum() - sizes
    stack.places = np.column_stack([firsts, sizes, firsts, firsts, firsts]).astype(np.intp)
    stack.n_dropped = np.zeros(len(groups), int)


def _flatten(values: Any, name: str, n: int, tail: tuple[int, ...] = ()) -> tuple[int | None, Any]:
    """(the length of a leading axis of models if there is one, the values without that axis)"""
    shape = np.shape(values)
    if len(shape) < 2 + len(tail) or (shape == (n, 1) and n > 1):
        return None, values
    if shape[1:] != (n, *tail) or not shape[0]:
        wanted = ", ".join(map(str, ("models", n, *tail)))
        raise ValueError(f"{name} must have shape ({wanted}), not {shape}.")
    return shape[0], (values if is_masked(values) else as_array(values)).reshape(-1, *tail)


def _find_bad(values: Any, dropping: bool) -> np.ndarray | None:
    """The rows with a missing value, or an infinite one unless they are to be dropped."""
    if not dropping and _is_text(values):
        return None
    bad = rows_missing_from(values)
    if not dropping and (array := np.asarray(values)).dtype.kind == "f":
        bad |= np.isinf(array).reshape(len(array), -1).any(axis=1)
    return bad if bad.any() and not bad.all() else None


def _stand_ins(bad: np.ndarray) -> np.ndarray:
    return np.where(bad, bad.argmin(), np.arange(len(bad)))


def _is_text(series: Any) -> bool:
    """Converting a series of strings would be slow, and for nothing."""
    kind = str(getattr(series, "dtype", getattr(series, "type", ""))).lower()
    return any(word in kind for word in ("str", "cat", "enum", "dict", "object"))
