"""y, weights and offsets, checked and in the kernels' types."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._kernels.labels import copy_indices, encode_small_integers, group_equal
from .matrices import as_numbers, is_sparse, is_table

MANY_CLASSES = 10_000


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
            from .tables import as_frame

            classes = as_frame(table).columns
        self.table = as_numbers(table, "Counts").astype(np.float64, copy=False)
        if self.table.ndim != 2 or self.table.shape[1] < 2:
            raise ValueError(f"Counts needs a column for each class, not shape {self.table.shape}.")
        require_finite(self.table, "Counts", non_negative=True)
        n_classes = self.table.shape[1]
        self.classes = np.arange(n_classes) if classes is None else np.array(classes)
        if self.classes.shape != (n_classes,) or len(set(self.classes.tolist())) < n_classes:
            raise ValueError(
                f"Counts has {n_classes} columns, so it needs as many distinct classes."
            )


class Target(NamedTuple):
    """Either `labels` or `shares` is given. Binary shares have the second class's column only."""

    classes: np.ndarray
    labels: np.ndarray | None
    shares: np.ndarray | None
    weights: np.ndarray | None
    class_weights: np.ndarray


def read_target(y: Any, weights: Any, n_rows: int, n_models: int | None = 1) -> Target:
    """y holds the labels of `n_models`. None is for a batch, which has only some of the rows."""
    weights = read_weights(weights, n_rows)
    if isinstance(y, Counts):
        require_rows(y.table, "y", n_rows)
        trials = y.table.sum(axis=1)
        shares = y.table / np.where(trials > 0, trials, 1)[:, None]
        return _from_shares(y.classes, shares, trials if weights is None else trials * weights)
    if y is None or is_sparse(y):
        raise ValueError(f"y should be a 1d array of labels, not {type(y).__name__}.")
    classes, labels, counts = encode(y, "y", n_rows)
    if classes.dtype.kind == "f" and (classes != classes.round()).any():
        if classes[0] < 0 or classes[-1] > 1:
            row = int(np.isin(labels, np.flatnonzero(classes != classes.round())).argmax())
            raise ValueError(
                f"y is continuous ({classes[labels[row]]} in row {row}). It must hold class "
                "labels, or proportions between 0 and 1."
            )
        return _from_shares(np.arange(2), classes.astype(np.float64)[labels, None], weights)
    if n_models is not None:
        refuse_identifiers(counts, n_models)
    if weights is not None:
        counts = class_totals(labels, None, weights, len(classes))
    return Target(classes, labels, None, weights, counts)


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
    return Target(classes, None, shares, weights, class_totals(None, shares, weights, len(classes)))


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


def encode(values: Any, name: str, n_rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(the sorted distinct values, each row's int32 index into them, their counts)."""
    if type(values) is not np.ndarray and (factor := _as_factor(values)) is not None:
        require_rows(factor.codes, name, n_rows)
        if factor.codes.min(initial=0) < 0:
            raise ValueError(f"{name} has a missing value in row {factor.codes.argmin()}.")
        used, labels, counts = encode(factor.codes, name, n_rows)
        distinct = _plain(np.array([factor.values[code] for code in used], object), name)
        order = np.argsort(distinct)
        return distinct[order], order.argsort().astype(np.int32).take(labels), counts[order]

    array = _as_column(values, name, n_rows)
    if (encoded := encode_small_integers(array)) is not None:
        return encoded
    firsts, groups = group_equal(array)
    distinct = array[firsts]
    if (missing := _find_missing(distinct)).any():
        row = firsts[missing].min()
        raise ValueError(f"{name} has a missing or infinite value ({array[row]}) in row {row}.")
    classes, index = np.unique(_plain(distinct, name), return_inverse=True)
    labels = index.astype(np.int32).take(groups)
    return classes, labels, np.bincount(labels, minlength=len(classes)).astype(np.float64)


def _as_factor(values: Any) -> Any:
    """The codes of a series of strings or categories, which are far quicker than its values."""
    if type(values).__name__ not in ("Series", "ChunkedArray"):
        return None
    import narwhals.stable.v2 as nw

    from .tables import factorise

    series = nw.from_native(values, series_only=True)
    return factorise(series) if series.dtype in (nw.String, nw.Categorical, nw.Enum) else None


def _as_column(values: Any, name: str, n_rows: int) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind in "US" and isinstance(values, list | tuple):
        array = np.array(values, object)  # NumPy would spell a NaN or a number as text.
    mask = getattr(values, "mask", None) if isinstance(values, np.ndarray) else None
    if mask is not None and mask.any():
        array = np.where(mask, None, array)  # type: ignore[call-overload]
    if array.dtype.kind in "cV":
        raise ValueError(f"Complex data not supported: {name} cannot hold {array.dtype}.")
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        hint = " For the counts of each class, pass fastlogit.Counts(y)." * (name == "y")
        raise ValueError(f"{name} must have one value for each row, not shape {array.shape}.{hint}")
    require_rows(array, name, n_rows)
    return np.ascontiguousarray(array)


def _find_missing(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "fMm":
        return ~np.isfinite(values)
    if not values.dtype.hasobject:
        return np.zeros(len(values), bool)
    # pandas' NA compares to neither True nor False.
    return np.array(
        [v is None or not isinstance(v == v, bool | np.bool_) or v != v for v in values], bool
    )


def _plain(values: np.ndarray, name: str) -> np.ndarray:
    """Objects as NumPy's own numbers or strings, where they are all of one such kind."""
    if values.dtype != object:
        return values
    try:
        sorted(values)
    except TypeError:
        kinds = ", ".join(sorted({type(value).__name__ for value in values}))
        raise TypeError(f"{name} mixes types of label: {kinds}.") from None
    if all(isinstance(value, str | int | float | np.generic) for value in values):
        return np.array(values.tolist())
    return values


def read_indices(y: Any, n_rows: int, n_classes: int) -> np.ndarray:
    array = _as_column(as_numbers(y, "y"), "y", n_rows)
    labels, bits, _ = copy_indices(array)
    if not 0 <= bits < n_classes and (bits < 0 or labels.max() >= n_classes):
        for row in np.flatnonzero(~np.isin(array, np.arange(n_classes)))[:1]:
            raise ValueError(
                f"y must hold class indices from 0 to {n_classes - 1}, "
                f"but row {row} has {array[row]}."
            )
        return array.astype(np.int32)
    return labels


def read_weights(weights: Any, n_rows: int) -> np.ndarray | None:
    if weights is None:
        return None
    array = as_numbers(weights, "weights")
    array = np.full(n_rows, array) if array.ndim == 0 else _as_column(array, "weights", n_rows)
    array = np.require(array, np.float64, ["C", "A"])
    require_finite(array, "weights", non_negative=True)
    return array


def read_offset(offset: Any, n_rows: int, n_scores: int) -> np.ndarray | None:
    if offset is None:
        return None
    array = as_numbers(offset, "offset")
    if array.shape != (n_rows, n_scores) and (n_scores > 1 or array.shape != (n_rows,)):
        wanted = (n_rows,) if n_scores == 1 else (n_rows, n_scores)
        raise ValueError(f"offset must have shape {wanted}, not {array.shape}.")
    array = np.require(array, np.float64, ["C", "A"]).reshape(n_rows, n_scores)
    require_finite(array, "offset")
    return array


def require_rows(array: np.ndarray, name: str, n_rows: int) -> None:
    if len(array) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but {name} has {len(array)}.")


def require_finite(array: np.ndarray, name: str, non_negative: bool = False) -> None:
    lowest, highest = array.min(initial=0), array.max(initial=0)
    if not (-np.inf < lowest and highest < np.inf):
        bad, rule = ~np.isfinite(array), "be finite"
    elif non_negative and lowest < 0:
        bad, rule = array < 0, "not be negative"
    else:
        return
    cell = tuple(np.argwhere(np.atleast_1d(bad))[0])
    raise ValueError(f"{name} must {rule}, but row {cell[0]} has {np.atleast_1d(array)[cell]}.")
