"""How much memory there is, and a clear refusal of what needs more."""

import os
from functools import cache
from pathlib import Path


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
