"""One order of an ordinal y's levels, from those that its batches or columns declare."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

ADVICE = "Give every batch or column of y the same ordered categories."


def merge_orders(orders: Iterable[Sequence[Any]], levels: Sequence[Any]) -> list[Any]:
    """The only order that agrees with them all. It must place each of `levels`."""
    sorter = TopologicalSorter[Any](dict.fromkeys(levels, ()))
    for order in orders:
        for lower, higher in pairwise(order):
            sorter.add(higher, lower)
    try:
        sorter.prepare()
    except CycleError as error:
        circle = " < ".join(map(repr, error.args[1]))
        raise ValueError(f"y's levels have orders that conflict: {circle}. {ADVICE}") from None
    merged: list[Any] = []
    while lowest := sorter.get_ready():
        if len(lowest) > 1:
            raise ValueError(
                f"Nothing tells whether y's level {lowest[0]!r} is below {lowest[1]!r}. {ADVICE}"
            )
        merged += lowest
        sorter.done(*lowest)
    return merged
