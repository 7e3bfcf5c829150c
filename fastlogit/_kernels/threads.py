"""Spreads work over one pool of threads."""

import operator
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from itertools import count, pairwise
from typing import Any, Generic, TypeVar

from . import crew
from .runtime import current

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 256
BRIEF = 800_000  # Nanoseconds of work, under which handing it over in Python costs too much.
_pool: ThreadPoolExecutor


def _reset_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(MAX_THREADS, "fastlogit")  # Threads start on demand.
    crew.reset()


_reset_pool()
os.register_at_fork(after_in_child=_reset_pool)


def default_threads() -> int:
    """The CPUs that this process may use, capped by OMP_NUM_THREADS, which joblib sets."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cap = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cpus, int(cap)) if cap.isdigit() and int(cap) > 0 else cpus


def shard_rows(
    rows: int, nanoseconds: float, result_size: int = 0, align: int = 16
) -> list[tuple[int, int]]:
    """Row ranges for work of this nominal length, each with a result of so many numbers.

    They depend on nothing else, so sums do not depend on the number of threads.
    """
    # Adding up results is serial, so only the second shard may spend much of its time on that.
    affordable = nanoseconds / (2.5 * result_size + 1)
    affordable = max(min(affordable, 2), affordable / 5)
    worthwhile = min((nanoseconds / 10_000) ** 0.5, affordable, rows / align / 2)
    if worthwhile < 2:
        return [(0, rows)]
    shards = min(1 << int(worthwhile).bit_length() - 1, MAX_THREADS)
    return list(pairwise([*(rows * i // shards // align * align for i in range(shards)), rows]))


def brief_shards(nanoseconds: float, result_size: int, threads: int | None) -> tuple[int, int]:
    """(shards, threads) for a kernel that shares out its own work, and summons its helpers."""
    worthwhile = min((nanoseconds / 3000) ** 0.5, nanoseconds / (4 * result_size + 1))
    if worthwhile < 2:
        return 1, 1
    shards = 1 << int(worthwhile).bit_length() - 1
    threads = min(_usable(threads), shards)
    for _ in range(crew.enlist(threads)):
        _pool.submit(crew.linger)
    return shards, threads


def _usable(threads: int | None) -> int:
    is_nested = getattr(current, "job", None) is not None
    return 1 if is_nested else threads or default_threads()


class _Job(Generic[Item, Result]):
    """Threads take items as they become free, and results are combined in order."""

    def __init__(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        combine: Callable[[Result, Result], Result],
    ) -> None:
        self.function, self.items, self.combine = function, items, combine
        self.tickets = count()
        self.lock = threading.Lock()
        self.waiting: dict[int, Result] = {}
        self.combined = 0
        self.total: Any = None
        self.cancelled = False

    def work(self) -> None:
        current.job = self
        try:
            while (index := next(self.tickets)) < len(self.items) and not self.cancelled:
                self.waiting[index] = self.function(self.items[index])
                with self.lock:
                    while self.combined in self.waiting:
                        result = self.waiting.pop(self.combined)
                        self.total = self.combine(self.total, result) if self.combined else result
                        self.combined += 1
        finally:
            current.job = None


def map_reduce(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    threads: int | None,
    combine: Callable[[Any, Any], Any] = operator.iadd,
) -> Result:
    """Combines function(item) over one or more items. The calling thread works too."""
    threads = 1 if len(items) == 1 else _usable(threads)
    if threads == 1:
        total = function(items[0])
        for item in items[1:]:
            total = combine(total, function(item))
        return total
    crew.dismiss()
    job = _Job(function, items, combine)
    try:
        # NumPy keeps its allocator and its error settings in the context.
        helpers = [
            _pool.submit(copy_context().run, job.work) for _ in range(min(threads, len(items)) - 1)
        ]
        job.work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    finally:
        job.cancelled = True
    result: Result = job.total
    job.total = None  # The pool may hold on to the job for a while.
    return result
