"""Several binary outcomes of the same rows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .arrays import as_array, missing_rows, take_rows
from .design import CHUNK_ITEMS
from .inputs import review_target
from .labels import require_rows
from .targets import read_target
from .values import is_masked, is_sparse, is_table, names_of


class Outcomes(NamedTuple):
    codes: np.ndarray  # (outcomes, n) int8: 0, 1, or -1 where it is missing.
    names: tuple[str, ...] | None
    has_axis: bool  # Whether y had one of outcomes.


class Indicators(NamedTuple):
    """Many labels that are each 0 or 1, which stay as the user holds them until one is fitted."""

    marks: Any  # (labels, n): an array, or a CSR matrix.
    is_reversed: bool = False  # Whether 1 is the first class.

    def labels(self, rows: np.ndarray) -> np.ndarray:
        """Those of some models, end to end."""
        marks = self.marks[rows]
        is_marked = (marks.toarray() if is_sparse(marks) else marks) != 0
        return (is_marked ^ self.is_reversed).astype(np.int32).ravel()


def indicator_values(y: Any) -> np.ndarray | None:
    """Which of 0 and 1 occur in an array or CSR matrix of labels, or None if anything else does."""
    if not is_sparse(y) and (type(y) is not np.ndarray or y.dtype.kind not in "biuf"):
        return None
    ones = 0
    for part in [y.data] if is_sparse(y) else np.array_split(y, 1 + y.size // CHUNK_ITEMS):
        if (count := np.count_nonzero(part == 1)) < np.count_nonzero(part):
            if is_sparse(y):
                raise ValueError(
                    "A sparse y marks each row's labels, so it must hold only 0 and 1."
                )
            return None
        ones += int(count)
    return np.array([0, 1], y.dtype)[int(ones == y.shape[0] * y.shape[1]) : 1 + (ones > 0)]


def split_outcomes(y: Any, n_rows: int) -> tuple[Any, tuple[str, ...] | None] | None:
    """(y with its outcomes along the first axis, their names), or None for just one.

    An array has a row for each outcome. A table or a sparse matrix has X's rows, where it can.
    Such a table comes back as it is, with its names.
    """
    shape = y.shape if hasattr(y, "shape") else np.shape(y)
    if len(shape) != 2 or (shape == (n_rows, 1) and n_rows > 1 and not is_sparse(y)):
        return None
    if is_table(y) and shape[0] == n_rows:
        return y, tuple(map(str, names_of(y)))
    if is_sparse(y):
        y = (y.T if shape[0] == n_rows else y).tocsr()
    elif not is_masked(y):
        y = as_array(y)
    if y.shape[1] != n_rows or not y.shape[0]:
        raise ValueError(f"y must have shape (models, {n_rows}), not {shape}.")
    return y, None


def read_labels(y: Any, n_rows: int) -> tuple[Any, tuple[str, ...] | None] | None:
    """The same, with a table turned into an array or a CSR matrix."""
    several = split_outcomes(y, n_rows)
    if several is None or several[1] is None:
        return several
    is_mostly_zero = hasattr(y, "sparse") and not any(own.fill_value for own in y.dtypes)
    return y.sparse.to_coo().T.tocsr() if is_mostly_zero else as_array(y).T, several[1]


def declared_orders(y: Any) -> list[list[Any]]:
    """Those of a table's ordered columns."""
    if not is_table(y):
        return []
    from .series import columns_of, factorise, has_codes

    factors = (factorise(column) for column in columns_of(y) if has_codes(column))
    return [factor.values for factor in factors if factor.kind == "ordered"]


def read_outcomes(y: Any, n_rows: int, reference: Any) -> Outcomes:
    several = split_outcomes(y, n_rows)
    outcomes: Any = several[0] if several else [y]
    if several and several[1] is not None:
        from .series import columns_of

        outcomes = [own.to_native() for own in columns_of(y)]
    outcomes = outcomes.toarray() if is_sparse(outcomes) else outcomes
    codes = np.empty((len(outcomes), n_rows), np.int8)
    for line, outcome in zip(codes, outcomes, strict=True):
        require_rows(missing := missing_rows(outcome), "y", n_rows)
        present: Any = slice(None)
        if missing.any():
            line[:], present = -1, np.flatnonzero(~missing)
            outcome = take_rows(outcome, present)
        if count := n_rows - int(np.count_nonzero(missing)):
            target = read_target(outcome, None, count)
            review_target(target, count)
            if target.labels is None or len(target.classes) > 2:
                raise ValueError(
                    f"A scan needs labels of two classes, but y has {_described(target)}."
                )
            line[present] = np.asarray(target.arranged(reference).labels)
    return Outcomes(codes, several[1] if several else None, several is not None)


def _described(target: Any) -> str:
    return "proportions" if target.labels is None else f"{len(target.classes):,}"
