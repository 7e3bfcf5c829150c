"""Batches from a function, computed on while the next is read."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from itertools import islice
from typing import Any

from .._data.design import Design
from .._kernels.machine import default_threads
from .._kernels.pool import map_reduce
from .pieces import naming, unpack
from .source import Combine, Part, ReadOptions, Source, Tally, add_found, read_part

Batches = Callable[[], Iterable[Any]]
TINY = 5000  # Entries of a batch that takes less time than handing it to a thread does.


class Stream(Source):
    def __init__(self, batches: Batches, reading: ReadOptions) -> None:
        self.batches, self.reading = batches, reading
        super().__init__(reading)

    def read(self, task: Callable[[Part], Tally], add: Combine) -> Tally:
        """The caller's thread does the reading, because a database cursor may be tied to it."""
        parts = (read_part("batch", *each, self.reading) for each in enumerate(_open(self.batches)))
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
            is_tiny = part.piece is None or _entries(part.piece.design) < TINY
            part, total = map_reduce(operator.call, [fetch, absorb], 1 if is_tiny else threads)
        return total


def _entries(design: Design) -> float:
    return design.n_rows * (1 + design.n_dense + design.entries_per_row)


def _open(batches: Batches) -> Iterator[Any]:
    items = batches()
    if not isinstance(items, Iterable):
        raise TypeError(f"batches() must return an iterator, not {type(items).__name__}.")
    return iter(items)


def peeked(batches: Batches) -> tuple[Batches, Any]:
    """(the same source, its first batch), at no further call of it."""
    items = _open(batches)
    head = list(islice(items, 1))

    def resume() -> Iterator[Any]:
        while head:
            yield head.pop()
        yield from items

    started = [resume()]
    return lambda: started.pop() if started else batches(), head[0] if head else None


class Tables:
    """A source of (formula, table) batches."""

    def __init__(self, batches: Batches, text: str) -> None:
        self.batches, self.text, self.n_reads = batches, text, 0

    def under(self, formula: Any) -> Iterator[tuple[Any, Any, Any]]:
        """The batches, with this in the place of their text."""
        self.n_reads += 1
        for number, item in enumerate(_open(self.batches)):
            with naming(f"batch {number}"):
                text, table, extras = unpack(item)
                if not isinstance(text, str) or text != self.text:
                    raise ValueError(f"Every batch must have the first's formula, {self.text!r}.")
            yield formula, table, extras

    def reduce(self, function: Callable[[Any, Any], Any]) -> Any:
        total = None
        for number, (_, table, extras) in enumerate(self.under(None)):
            with naming(f"batch {number}"):
                total = add_found(total, function(table, dict(extras)) if len(table) else None)
        return total
