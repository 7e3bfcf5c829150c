"""y, weights and offsets, checked and in the kernels' types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._kernels.labels import copy_indices
from .arrays import as_numbers
from .labels import as_column, encode, require_rows
from .messages import MissingValueError, listed, require_choice
from .orders import merge_orders
from .values import is_sparse, is_table, names_of

MANY_CLASSES = 10_000
WHOLE = 1e-6  # A count that was computed, or held in float32, is this near a whole number.


class Counts:
    """A response given as the number of cases of each class in each row.

    Parameters
    ----------
    table : array-like or data frame of shape (n, K)
    classes : the K labels, in the table's order. By default a data frame's column names, and
        otherwise 0 to K - 1. With two classes, coefficients are the log-odds of the second.
    """

    def __init__(self, table: ArrayLike, classes: ArrayLike | None = None) -> None:
        if classes is None and is_table(table):
            classes = names_of(table)
        self.table = as_numbers(table, "Counts").astype(np.float64, copy=False)
        if self.table.ndim != 2 or self.table.shape[1] < 2:
            raise ValueError(f"Counts needs a column for each class, not shape {self.table.shape}.")
        self.index = table.index if hasattr(table, "iloc") else None  # type: ignore[union-attr]
        require_finite(np.where(np.isnan(self.table), 0, self.table), "Counts", non_negative=True)
        n_classes = self.table.shape[1]
        self.classes = np.arange(n_classes) if classes is None else np.array(classes)
        if self.classes.shape != (n_classes,) or len(set(self.classes.tolist())) < n_classes:
            raise ValueError(
                f"Counts has {n_classes} columns, so it needs as many distinct classes."
            )

    def take(self, rows: np.ndarray | slice) -> Counts:
        part = copy(self)
        part.table, part.index = self.table[rows], None
        return part


class Target(NamedTuple):
    """Either `labels` or `shares` is given. Binary shares have the second class's column only."""

    classes: np.ndarray
    labels: np.ndarray | None
    shares: np.ndarray | None
    weights: np.ndarray | None
    class_weights: np.ndarray
    order: Sequence[Any] = ()  # All the categories of an ordered y.
    is_categorical: bool = False  # Whether y's type says that it holds classes.

    def arranged(self, reference: Any) -> Target:
        """With the classes in the order that a model has them."""
        if reference is None and not self.order:
            return self
        order = class_order(self.classes, self.order, reference)
        if (np.diff(order) > 0).all():
            return self
        return self._replace(
            classes=self.classes[order],
            labels=None if self.labels is None else np.int32(order.argsort()).take(self.labels),
            shares=None if self.shares is None else 1 - self.shares,
            class_weights=self.class_weights[order],
        )


def class_order(classes: np.ndarray, declared: Sequence[Any], reference: Any) -> np.ndarray:
    """That of an ordered y. Of two classes, the reference comes first."""
    if reference is not None and len(classes) == 2:
        return np.roll([0, 1], find_reference(classes, reference))
    rank = {label: place for place, label in enumerate(declared)}
    return np.argsort([rank.get(label, len(rank)) for label in classes.tolist()], kind="stable")


def find_reference(classes: np.ndarray, reference: Any) -> int:
    for index, label in enumerate(classes):
        if label == reference:
            return index
    known = listed([*map(repr, classes.tolist())])
    raise ValueError(f"reference is {reference!r}, which is not among y's classes: {known}.")


def read_target(
    y: Any,
    weights: Any,
    n_rows: int,
    n_models: int | None = 1,
    weights_name: str = "weights",
    is_ordered: bool = False,
    orders: Sequence[Sequence[Any]] = (),
) -> Target:
    """y holds the labels of `n_models`. None is for a batch, which has only some of the rows.

    `orders` are those that the columns of a table declared, before y was made from it.
    """
    weights = read_weights(weights, n_rows, weights_name)
    if isinstance(y, Counts) and is_ordered:
        raise TypeError(
            "An ordinal y cannot be counts. Give each level a row, with its count as weights."
        )
    if isinstance(y, Counts):
        require_rows(y.table, "y", n_rows)
        trials = y.table.sum(axis=1)
        require_finite(trials, "Counts")
        shares = y.table / np.where(trials > 0, trials, 1)[:, None]
        return _from_shares(y.classes, shares, trials if weights is None else trials * weights)
    if y is None or is_sparse(y):
        raise ValueError(f"y should be a 1d array of labels, not {type(y).__name__}.")
    classes, labels, counts, order, is_categorical = encode(y, "y", n_rows)
    if orders:
        order = merge_orders(orders, classes.tolist())
    if is_ordered and not order and isinstance(classes[0], str | bytes):
        raise ValueError(
            f"y holds text that has no order: {listed([*map(repr, classes.tolist())], 5)}. Give it "
            "one with pandas.Categorical(y, [lowest, ..., highest], ordered=True) or polars.Enum, "
            "or number its levels."
        )
    if not (is_categorical or is_ordered) and (values := _as_fractions(classes)) is not None:
        if values[0] < 0 or values[-1] > 1:
            row = int(np.isin(labels, np.flatnonzero(values != values.round())).argmax())
            raise ValueError(
                f"y is continuous ({classes[labels[row]]} in row {row}). It must hold class "
                "labels, or proportions between 0 and 1."
            )
        return _from_shares(np.arange(2), values[labels, None], weights)
    if n_models is not None and not is_ordered:
        refuse_identifiers(counts, n_models)
    if weights is not None:
        counts = class_totals(labels, None, weights, len(classes))
    return Target(
        classes=classes,
        labels=labels,
        shares=None,
        weights=weights,
        class_weights=counts,
        order=order,
        is_categorical=is_categorical,
    )


def _as_fractions(classes: np.ndarray) -> np.ndarray | None:
    """The distinct values of y as floats, if they are numbers and not all whole."""
    if classes.dtype == object and any(isinstance(label, Decimal) for label in classes):
        if len(classes) == 2 and not 0 <= classes[0] <= classes[1] <= 1:
            return None  # Two such values can only be labels.
    elif classes.dtype.kind != "f":
        return None
    values = classes.astype(np.float64)
    return values if (values != values.round()).any() else None


def refuse_identifiers(class_rows: np.ndarray, n_models: int = 1) -> None:
    """`class_rows` counts each class's rows over all the models, whatever their weights."""
    count = len(class_rows)
    if count > MANY_CLASSES and 2 * (lone := np.count_nonzero(class_rows <= n_models)) > count:
        each = " or fewer for each model" * (n_models > 1)
        raise ValueError(
            f"y has {count:,} classes, and {lone:,} of them have only one row{each}. It looks like "
            "an identifier or a measurement, and it must hold class labels."
        )


def _from_shares(classes: np.ndarray, shares: np.ndarray, weights: np.ndarray | None) -> Target:
    shares = np.ascontiguousarray(shares[:, -1:] if len(classes) == 2 else shares)
    totals = class_totals(None, shares, weights, len(classes))
    return Target(
        classes,
        labels=None,
        shares=shares,
        weights=weights,
        class_weights=totals,
        is_categorical=True,
    )


def all_shares(shares: np.ndarray) -> np.ndarray:
    """With a column for the first of two classes, too."""
    return np.hstack([1 - shares, shares]) if shares.shape[1] == 1 else shares


def class_totals(
    labels: Any, shares: Any, weights: np.ndarray | None, n_classes: int
) -> np.ndarray:
    if labels is not None:
        return np.bincount(labels, weights, n_classes).astype(np.float64)
    return np.einsum(
        "i,ik->k", np.ones(len(shares)) if weights is None else weights, all_shares(shares)
    )


def class_factors(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """What `class_weight` multiplies the weights of each class by, as in scikit-learn."""
    if not hasattr(class_weight, "items"):
        require_choice("class_weight", class_weight, ("balanced", None))
        return totals.sum() / len(totals) / np.where(totals > 0, totals, np.inf)
    given, labels = dict(class_weight.items()), classes.tolist()
    unweighted = [label for label in labels if label not in given]
    if unweighted and given.keys() - set(labels):
        raise ValueError(f"The classes, {unweighted}, are not in class_weight.")
    factors = np.array([given.get(label, 1) for label in labels], float)
    if not ((factors >= 0) & (factors < np.inf)).all():
        raise ValueError("class_weight must be finite and not negative.")
    return factors


def read_indices(y: Any, n_rows: int, n_classes: int) -> np.ndarray:
    array = as_column(as_numbers(y, "y"), "y", n_rows)
    labels, bits, _ = copy_indices(array)
    if not 0 <= bits < n_classes and (bits < 0 or labels.max() >= n_classes):
        for row in np.flatnonzero(~np.isin(array, np.arange(n_classes)))[:1]:
            raise ValueError(
                f"y must hold class indices from 0 to {n_classes - 1}, "
                f"but row {row} has {array[row]}."
            )
        return array.astype(np.int32)
    return labels


def given_weights(per_row: Mapping[str, Any]) -> tuple[str, Any]:
    """(the name of the kind of weights that was given, those weights)"""
    if per_row.get("sampling_weights") is None:
        return "weights", per_row.get("weights")
    if per_row.get("weights") is not None:
        raise ValueError(
            "weights and sampling_weights cannot both be given. Pass their product as "
            "sampling_weights, or for numbers of trials, pass y as fastlogit.Counts."
        )
    return "sampling_weights", per_row["sampling_weights"]


def read_weights(weights: Any, n_rows: int, name: str = "weights") -> np.ndarray | None:
    if weights is None:
        return None
    array = as_numbers(weights, name)
    array = np.full(n_rows, array) if array.ndim == 0 else as_column(array, name, n_rows)
    array = np.require(array, np.float64, ["C", "A"])
    require_finite(array, name, non_negative=True)
    return array


def weighting_of(name: str, weights: np.ndarray | None) -> str:
    """What a row stands for: "frequencies", "fractions" of rows, or a "sample" of a population."""
    if name == "sampling_weights":
        return "sample"
    if weights is None:
        return "frequencies"
    size = 1 << 15  # In cache, and fractions show in the first part.
    for first in range(0, len(weights), size):
        whole = np.rint(part := weights[first : first + size])
        if (part != whole).any() and (abs(part - whole) > WHOLE * np.sign(whole)).any():
            return "fractions"
    return "frequencies"


def read_offset(offset: Any, n_rows: int, n_scores: int) -> np.ndarray | None:
    """The number 0 says that there is none."""
    if offset is None:
        return None
    array = as_numbers(offset, "offset")
    if array.ndim == 0:
        if array == 0:
            return None
        array = np.full((n_rows, n_scores), array)
    if array.shape != (n_rows, n_scores) and (n_scores > 1 or array.shape != (n_rows,)):
        wanted = (n_rows,) if n_scores == 1 else (n_rows, n_scores)
        raise ValueError(f"offset must have shape {wanted}, not {array.shape}.")
    array = np.require(array, np.float64, ["C", "A"]).reshape(n_rows, n_scores)
    require_finite(array, "offset")
    return array


def require_finite(array: np.ndarray, name: str, non_negative: bool = False) -> None:
    lowest, highest = array.min(initial=0), array.max(initial=0)
    if not (-np.inf < lowest and highest < np.inf):
        bad, rule = ~np.isfinite(array), "be finite"
    elif non_negative and lowest < 0:
        bad, rule = array < 0, "not be negative"
    else:
        return
    cell = tuple(np.argwhere(np.atleast_1d(bad))[0])
    if np.isnan(value := np.atleast_1d(array)[cell]):
        raise MissingValueError(f"{name} must {rule}, but row {cell[0]} has nan, a missing value.")
    raise ValueError(f"{name} must {rule}, but row {cell[0]} has {value}.")
