"""Several binary outcomes of the same rows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .arrays import as_array, missing_rows, take_rows
from .inputs import review_target
from .labels import require_rows
from .targets import read_target
from .values import is_masked, is_sparse, is_table, names_of


class Outcomes(NamedTuple):
    codes: np.ndarray  # (outcomes, n) int8: 0, 1, or -1 where it is missing.
    names: tuple[str, ...] | None
    has_axis: bool  # Whether y had one of outcomes.


def split_outcomes(y: Any, n_rows: int) -> tuple[Any, tuple[str, ...] | None] | None:
    """(a sequence of outcomes, their names), or None for just one.

    An array has a row for each outcome. A table or a sparse matrix has X's rows, where it can.
    """
    shape = y.shape if hasattr(y, "shape") else np.shape(y)
    if len(shape) != 2 or (shape == (n_rows, 1) and not is_sparse(y)):
        return None
    if is_table(y) and shape[0] == n_rows:
        from .series import columns_of

        return [own.to_native() for own in columns_of(y)], tuple(map(str, names_of(y)))
    if is_sparse(y):
        y = (y.T if shape[0] == n_rows else y).tocsr()
    elif not is_masked(y):
        y = as_array(y)
    if y.shape[1] != n_rows or not y.shape[0]:
        raise ValueError(f"y must have shape (models, {n_rows}), not {shape}.")
    return y, None


def read_outcomes(y: Any, n_rows: int, reference: Any) -> Outcomes:
    several = split_outcomes(y, n_rows)
    outcomes: Any = several[0] if several else [y]
    outcomes = outcomes.astype(np.int8).toarray() if is_sparse(outcomes) else outcomes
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
