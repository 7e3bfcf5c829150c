"""A clear refusal of what needs more memory than there is."""

from .._kernels.machine import memory_limit


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    if n_bytes > 1e8 and n_bytes > 0.8 * memory_limit():
        raise MemoryError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB of memory, and there are "
            f"{memory_limit() / 1e9:,.1f} GB. {remedy}"
        )
