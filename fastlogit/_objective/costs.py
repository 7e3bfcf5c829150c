"""What each operation takes, in nanoseconds on a nominal two-core machine.

Only the ratios matter. They come from the data's shape and never from a clock, so that every
choice made with them is the same on every run.
"""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

CALL = 30_000  # The Python around a pass.


class Shape(NamedTuple):
    rows: int
    columns: int
    dense: int
    row_bytes: int
    entries: float  # Sparse entries in a row.
    width: int
    overhead: float = 0  # For each read of rows that are not in memory, beside the arithmetic.

    @property
    def size(self) -> int:
        return 1 + self.columns

    @property
    def unknowns(self) -> int:
        return self.size * self.width

    @property
    def pairs(self) -> int:
        return self.width * (self.width + 1) // 2

    def pass_time(self, single: bool) -> float:
        speed = 2 if single else 1
        dense = max(self.row_bytes / 55, self.dense * self.width / (28 * speed))
        link = (0.8 + 1.2 * self.width) / speed
        return self.rows * (dense + link + self.entries * (0.5 + 0.25 * self.width))

    def iteration_time(self, single: bool) -> float:
        return 2 * CALL + self.overhead + self.pass_time(single) + 15 * self.unknowns

    def gram_time(self, single: bool) -> float:
        """For one row of one triangle."""
        dense = 1 + self.dense
        scatter = 0.4 if self.size < 400 else 1.6  # A larger triangle leaves the near cache.
        sparse = self.entries * (0.3 * dense + scatter * self.entries)
        return dense * min((dense + 12) / 100, (dense + 50) / 160) / (2 if single else 1) + sparse

    def take_time(self) -> float:
        """For copying one row into a sample, and loading it from there."""
        return 10 + 0.08 * self.row_bytes + 3 * self.entries


def cholesky_time(n: int) -> float:
    return n**3 / 280 + 2 * n**2 + 40 * n


@cache
def memory_limit() -> int:
    """The bytes that this process can hope for: the machine's, or its container's."""
    limit = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        file = Path("/sys/fs/cgroup", name)
        if file.exists() and (text := file.read_text().strip()).isdigit():
            limit = min(limit, int(text))
    return limit


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    if n_bytes > 1e8 and n_bytes > 0.8 * memory_limit():
        raise MemoryError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB of memory, and there are "
            f"{memory_limit() / 1e9:,.1f} GB. {remedy}"
        )


def hessian_bytes(shape: Shape) -> float:
    """A Hessian, its factor and the partial sums of two threads."""
    return 8.0 * (2 * shape.unknowns**2 + 2 * shape.pairs * shape.size**2)
