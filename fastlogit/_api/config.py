"""Facts about this installation."""

from .._kernels import simd
from .._kernels.threads import default_threads


def show_config() -> None:
    """Print the instruction set in use, and the default number of threads."""
    print(f"instruction set: {simd.active()} (available: {', '.join(simd.available())})")
    print(f"threads: {default_threads()}")
