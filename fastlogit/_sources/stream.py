"""Batches from a function, computed on while the next is read."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

from .._kernels.pool import default_threads, map_reduce
from .fingerprint import fingerprint
from .pieces import read_piece
from .source import Combine, Part, Source, Tally, read_part


class Stream(Source):
    def __init__(
        self, batches: Callable[[], Iterable[Any]], centring: bool, threads: int | None
    ) -> None:
        self.batches = batches
        self.may_overlap: bool | None = None  # Not if the source refills one buffer.
        super().__init__(centring, threads)

    def read(self, task: Callable[[Part], Tally], add: Combine) -> Tally:
        """The caller's thread does the reading, because a database cursor may be tied to it."""
        total, items = Tally(), enumerate(self._open())
        witness: tuple[Any, Tally] | None = None  # The first batch, and what it was when new.
        # The reader mostly waits, so it does not count against the threads that compute.
        threads = self.threads or default_threads()
        upcoming = next(items, None)

        def fetch() -> list[Any]:
            return [next(items, None)]

        def absorb() -> list[Any]:
            return [add(total, task(read_part("batch", number, item)))]

        while upcoming is not None:
            number, item = upcoming
            if self.may_overlap and (self.threads or 2) > 1:
                upcoming, total = map_reduce(operator.call, [fetch, absorb], threads + 1)
                continue
            (total,) = absorb()
            if self.may_overlap is None and witness is None and total.rows:
                witness = item, total
            elif witness is not None and total.rows > witness[1].rows:
                self.may_overlap, witness = _is_intact(*witness), None
            (upcoming,) = fetch()
        return total

    def _open(self) -> Iterable[Any]:
        items = self.batches()
        if not isinstance(items, Iterable):
            raise TypeError(f"batches() must return an iterator, not {type(items).__name__}.")
        return items


def _is_intact(item: Any, then: Tally) -> bool:
    piece = read_piece(item)
    return piece is not None and fingerprint(piece) == then.fingerprint
