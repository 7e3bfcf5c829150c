"""Facts about this installation."""

import os

from .._kernels import simd
from .._kernels.machine import default_threads


def show_config() -> None:
    """Print the instruction set in use, and the default number of threads."""
    print(f"instruction set: {simd.active()} (available: {', '.join(simd.available())})")
    print(f"threads: {default_threads()}")


def get_include() -> str:
    """The folder of `fastlogit.h`, for extensions that call the compiled interface."""
    return os.path.join(os.path.dirname(os.path.dirname(__file__)), "include")
