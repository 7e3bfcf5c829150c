"""The rows that each fold trains on, and those that it holds out."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from .options import require_count

Fold = tuple[np.ndarray, np.ndarray]
SEED = 0x2F6B1D93  # Or simulated labels might come from the very numbers that deal the rows.


def stratified(labels: np.ndarray | None, n_rows: int, count: Any) -> Iterator[Fold]:
    """Shuffles the rows, since their order may repeat, and deals each class's out in turn."""
    require_count("folds", count, least=2)
    if count > n_rows:
        raise ValueError(f"folds is {count}, but X has only {n_rows} rows.")
    order = np.random.default_rng(SEED).permutation(n_rows)
    if labels is not None:  # Narrow integers get a radix sort.
        order = order[labels.astype(np.min_scalar_type(labels.max()))[order].argsort(kind="stable")]
    fold = np.empty(n_rows, np.min_scalar_type(count))
    fold[order] = np.arange(n_rows) % count
    return ((np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(count))


def whole_units(units: np.ndarray, count: Any) -> list[Fold]:
    """Deals out the units, which are runs of rows, numbered in order."""
    n_units = int(units[-1]) + 1
    if isinstance(count, Integral) and int(count) > n_units:
        raise ValueError(f"folds is {count}, but there are only {n_units} groups.")
    folds = []
    for _, held_out in stratified(None, n_units, count):
        is_held_out = np.isin(units, held_out)
        folds.append((np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)))
    return folds


def in_units(rows: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The same rows in order, which must make up whole units."""
    copies = np.bincount(rows, minlength=len(units))
    if np.diff(copies)[np.diff(units) == 0].any():
        raise ValueError(
            "folds split a group, and a conditional model needs each one whole. Pass a number of "
            "folds, or a splitter that uses the groups, such as GroupKFold(5)."
        )
    return np.sort(rows)


def check_folds(folds: Any, n_rows: int, is_kept: np.ndarray | None = None) -> list[Fold]:
    """`is_kept` tells which of the rows that `folds` index are left."""
    places = np.arange(n_rows) if is_kept is None else np.where(is_kept, is_kept.cumsum() - 1, -1)

    def indices(rows: Any) -> np.ndarray:
        try:
            found = places[np.asarray(rows) if len(rows) else []].ravel()
        except IndexError as error:
            raise ValueError(f"folds must hold indices of X's rows: {error}") from None
        return found if is_kept is None else found[found >= 0]

    pairs = [(indices(train), indices(test)) for train, test in folds]
    if not pairs:
        raise ValueError("folds is empty.")
    return pairs
