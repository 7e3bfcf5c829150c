"""Labels of any type and from any library, as indices into their distinct values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._kernels.labels import encode_small_integers, group_equal
from .arrays import as_array
from .messages import MissingValueError
from .spelling import review_groups
from .values import find_missing, is_series, is_table

MOST_WAYS = 4  # Clusters of k columns take 2ᵏ - 1 sums.


class Labels(NamedTuple):
    distinct: np.ndarray  # Sorted.
    codes: np.ndarray  # Each row's int32 index into them.
    counts: np.ndarray
    order: Sequence[Any] = ()  # All the categories of an ordered type.
    is_categorical: bool = False


def encode(values: Any, name: str, n_rows: int) -> Labels:
    if type(values) is not np.ndarray and (factor := _as_factor(values)) is not None:
        require_rows(factor.codes, name, n_rows)
        if factor.codes.min(initial=0) < 0:
            raise MissingValueError(f"{name} has a missing value in row {factor.codes.argmin()}.")
        used, codes, counts, *_ = encode(factor.codes, name, n_rows)
        distinct = _plain(np.fromiter((factor.values[code] for code in used), object), name)
        order = np.argsort(distinct)
        return Labels(
            distinct=distinct[order],
            codes=order.argsort().astype(np.int32).take(codes),
            counts=counts[order],
            order=factor.values if factor.kind == "ordered" else (),
            is_categorical=factor.kind != "text",
        )

    array = as_column(values, name, n_rows)
    if (encoded := encode_small_integers(array)) is not None:
        return Labels(*encoded)
    firsts, groups = group_equal(array)
    distinct = array[firsts]
    missing = find_missing(distinct)
    if (bad := missing | np.isinf(distinct) if distinct.dtype.kind == "f" else missing).any():
        row = firsts[bad].min()
        kind = MissingValueError if missing[groups[row]] else ValueError
        raise kind(f"{name} has a missing or infinite value ({array[row]}) in row {row}.")
    distinct, index = np.unique(_plain(distinct, name), return_inverse=True)
    codes = index.astype(np.int32).take(groups)
    return Labels(distinct, codes, np.bincount(codes, minlength=len(distinct)).astype(np.float64))


def encode_groups(values: Any, name: str, n_rows: int, review: bool = False) -> Labels:
    """The same. Several columns of a table give a tuple for each combination that occurs."""
    if not (is_table(values) and values.shape[1] > 1):
        labels = encode(values, name, n_rows)
        return _reviewed(labels, name) if review else labels
    parts = _encode_columns(values, name, n_rows, review)
    codes, counts, example = _crossed(parts)
    tuples = zip(*(part.distinct[part.codes[example]].tolist() for part in parts), strict=True)
    return Labels(np.fromiter(tuples, object, len(counts)), codes, counts)


def encode_runs(groups: Any, n_rows: int) -> tuple[np.ndarray | None, np.ndarray]:
    """(the rows group by group, or None if they are so already; the groups' bounds)"""
    codes = groups
    if not (
        type(groups) is np.ndarray
        and groups.dtype.kind in "iu"
        and groups.shape == (n_rows,)
        and (groups[:-1] <= groups[1:]).all()
    ):
        codes = encode_groups(groups, "groups", n_rows, True).codes
    starts = np.flatnonzero(np.concatenate([[True], codes[:-1] != codes[1:], [True]]))
    if codes is groups or len(starts) == codes.max() + 2:
        return None, starts
    from scipy.sparse import csr_array

    members = csr_array((np.ones(n_rows, bool), codes, np.arange(n_rows + 1))).tocsc()  # A sort.
    return members.indices, members.indptr.astype(np.intp)


def _encode_columns(table: Any, name: str, n_rows: int, review: bool) -> list[Labels]:
    from .series import columns_of

    return [encode_groups(each.to_native(), name, n_rows, review) for each in columns_of(table)]


def _crossed(parts: list[Labels]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(each row's index among the sorted combinations, their counts, a row of each)"""
    codes, counts = parts[0].codes, parts[0].counts
    for part in parts[1:]:
        _, codes, counts, *_ = encode(
            codes * np.int64(len(part.distinct)) + part.codes, "", len(codes)
        )
    example = np.empty(len(counts), np.intp)
    example[codes] = np.arange(len(codes))
    return codes, counts, example


def encode_clusters(values: Any, n_rows: int, review: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """(their sorted labels, each row's index). Several columns give records of their values."""
    if is_table(values):
        return crossed_clusters(_encode_columns(values, "clusters", n_rows, review))
    columns = [values]
    if (
        isinstance(values, list | tuple)
        and 0 < len(values) < n_rows
        and hasattr(values[0], "shape")
    ):
        columns = list(values) if values[0].shape else columns
    elif getattr(values, "ndim", 1) == 2:
        columns = list(values.T)
    return crossed_clusters([encode_groups(own, "clusters", n_rows, review) for own in columns])


def crossed_clusters(parts: list[Labels]) -> tuple[np.ndarray, np.ndarray]:
    if not 0 < len(parts) <= MOST_WAYS:
        raise ValueError(f"clusters must have from 1 to {MOST_WAYS} columns, not {len(parts)}.")
    if len(parts) == 1:
        return parts[0][:2]
    codes, _, example = _crossed(parts)
    return np.asarray(np.rec.fromarrays([own.distinct[own.codes[example]] for own in parts])), codes


def _reviewed(labels: Labels, name: str) -> Labels:
    if not labels.is_categorical and labels.distinct.dtype.kind == "U":
        review_groups(name, labels.distinct.tolist())
    return labels


def _as_factor(values: Any) -> Any:
    """The codes of a series of strings or categories, or of a table of one such column."""
    if isinstance(getattr(values, "dtype", None), np.dtype):
        return None
    if not (is_series(values) or (is_table(values) and values.shape[1] == 1)):
        return None
    from .series import columns_of, factorise, has_codes

    (series,) = columns_of(values)
    return factorise(series) if has_codes(series) else None


def as_column(values: Any, name: str, n_rows: int) -> np.ndarray:
    array = as_array(values)
    if array.dtype.kind in "cV":
        raise ValueError(f"Complex data not supported: {name} cannot hold {array.dtype}.")
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        advice = _advise_on_table(array) if name == "y" and array.ndim == 2 else ""
        raise ValueError(
            f"{name} must have one value for each row, not shape {array.shape}.{advice}"
        )
    require_rows(array, name, n_rows)
    return np.ascontiguousarray(array)


def _advise_on_table(y: np.ndarray) -> str:
    many = " For a model of each column, call fastlogit.fit_many(X, np.asarray(y).T)."
    counts = " For the counts of each class, call fastlogit.fit(X, fastlogit.Counts(y))."
    if y.dtype.kind not in "biuf":
        return many
    if not np.isin(y, (0, 1)).all():
        return many + counts
    if (y.sum(axis=1) == 1).all():
        return f" Each row marks one class, so pass np.asarray(y).argmax(axis=1).{counts}"
    return f" Its rows have several labels, or none.{many}"


def _plain(values: np.ndarray, name: str) -> np.ndarray:
    """Objects as NumPy's own numbers or strings, where they are all of one such kind."""
    if values.dtype != object:
        return values
    try:
        sorted(values)
    except TypeError:
        examples = {type(value).__name__: value for value in values}
        kinds = ", ".join(f"{kind} ({examples[kind]!r})" for kind in sorted(examples))
        fault = "mixes types of label" if len(examples) > 1 else "has labels that cannot be sorted"
        raise TypeError(f"{name} {fault}: {kinds}. Convert them to strings or numbers.") from None
    if all(isinstance(value, str | int | float | np.generic) for value in values):
        return np.array(values.tolist())
    return values


def require_rows(array: np.ndarray, name: str, n_rows: int) -> None:
    if len(array) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but {name} has {len(array)}.")
