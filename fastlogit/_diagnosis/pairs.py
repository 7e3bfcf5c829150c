"""What the diagnosis asks of each batch. A family's pairs answer all of it: see `Family`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._objective.batch import Batch

SATURATED = 40.0  # A margin whose loss is lost in rounding.


def count_saturated(batch: Batch, theta: np.ndarray, level: float) -> int:
    return int(np.count_nonzero(batch.family.saturated(batch, theta, level)))


def count_margins(batch: Batch, direction: np.ndarray) -> np.ndarray:
    """How many pairs gain along the direction, and how many lose."""
    gains = batch.family.gains(batch, direction)
    return np.array([(gains > 0).sum(), (gains < 0).sum()])


def count_mixed(batch: Batch) -> int:
    """The rows that have several outcomes, and so must stay level between those."""
    if batch.shares is None:
        return 0
    is_mixed = ((batch.shares > 0) & (batch.shares < 1)).any(axis=1)
    return int(np.count_nonzero(is_mixed & batch.has_weight()))


def saturating_length(batch: Batch, theta: np.ndarray, direction: np.ndarray) -> float:
    """How far from `theta` the pairs that gain along the direction have no loss left."""
    gains = batch.family.gains(batch, direction)
    lacking = SATURATED - batch.family.margins(batch, theta)[gains > 0]
    return float((lacking / gains[gains > 0]).max(initial=0))


def without_separated(batch: Batch, direction: np.ndarray) -> Batch:
    """The rows in the limit along a separating direction."""
    return batch.family.without(batch, batch.family.gains(batch, direction) > 0)


def without_saturated(batch: Batch, theta: np.ndarray, level: float) -> Batch:
    return batch.family.without(batch, batch.family.saturated(batch, theta, level))


def as_ties(batch: Batch) -> Batch:
    """Rows that keep every pair level."""
    return batch.family.ties(batch, None)


def unsaturated_ties(
    batch: Batch, theta: np.ndarray, level: float, failed: Sequence[np.ndarray] = ()
) -> Batch:
    """Rows that keep level all but the saturated pairs that gained along each `failed` guess."""
    excused = batch.family.saturated(batch, theta, level)
    for guess in failed:
        excused &= batch.family.gains(batch, guess) > 0
    return batch.family.ties(batch, excused)


def saturated_rows(batch: Batch, theta: np.ndarray, level: float) -> list[Any]:
    """A sparse matrix that gives the saturated pairs' margins from a flattened direction."""
    return [batch.family.margin_rows(batch, batch.family.saturated(batch, theta, level))]


def level_rows(ties: Batch) -> list[Any]:
    """The same for the pairs that some ties keep level."""
    family: Any = ties.family
    return [family.level_rows(ties)]
