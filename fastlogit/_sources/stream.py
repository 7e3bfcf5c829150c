"""Batches from a function, computed on while the next is read."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

from .._kernels.machine import default_threads
from .._kernels.pool import map_reduce
from .source import Combine, Part, Reading, Source, Tally, read_part


class Stream(Source):
    def __init__(self, batches: Callable[[], Iterable[Any]], reading: Reading) -> None:
        self.batches, self.missing = batches, reading.missing
        super().__init__(reading)

    def read(self, task: Callable[[Part], Tally], add: Combine) -> Tally:
        """The caller's thread does the reading, because a database cursor may be tied to it."""
        parts = (read_part("batch", *each, self.missing) for each in enumerate(self._open()))
        if self.threads == 1:
            return reduce(add, map(task, parts), Tally())
        # A source may refill its buffers for any next batch, so the work is done on copies.
        copies = (part._replace(piece=part.piece and part.piece.copied()) for part in parts)
        # The reader mostly waits, so it does not count against the threads that compute.
        threads = 1 + (self.threads or default_threads())
        total, part = Tally(), next(copies, None)

        def fetch() -> list[Any]:
            return [next(copies, None)]

        def absorb() -> list[Any]:
            assert part is not None
            return [add(total, task(part))]

        while part is not None:
            part, total = map_reduce(operator.call, [fetch, absorb], threads)
        return total

    def _open(self) -> Iterable[Any]:
        items = self.batches()
        if not isinstance(items, Iterable):
            raise TypeError(f"batches() must return an iterator, not {type(items).__name__}.")
        return items
