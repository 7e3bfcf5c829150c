"""Batches from a function, computed on while the next is read."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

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
        total = Tally()
        pending: Future[Tally] | None = None
        witness: tuple[Any, Tally] | None = None  # The first batch, and what it was when new.

        def absorb(total: Tally, number: int, item: Any) -> Tally:
            return add(total, task(read_part("batch", number, item)))

        with ThreadPoolExecutor(1, "fastlogit-stream") as pool:
            for number, item in enumerate(self._open()):
                total = pending.result() if pending else total
                # The context carries NumPy's error state.
                pending = pool.submit(copy_context().run, absorb, total, number, item)
                if self.may_overlap:
                    continue
                total = pending.result()
                if self.may_overlap is None and witness is None and total.rows:
                    witness = item, total
                elif witness is not None and total.rows > witness[1].rows:
                    self.may_overlap, witness = _is_intact(*witness), None
            return pending.result() if pending else total

    def _open(self) -> Iterable[Any]:
        items = self.batches()
        if not isinstance(items, Iterable):
            raise TypeError(f"batches() must return an iterator, not {type(items).__name__}.")
        return items


def _is_intact(item: Any, then: Tally) -> bool:
    piece = read_piece(item)
    return piece is not None and fingerprint(piece) == then.fingerprint
