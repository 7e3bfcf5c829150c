"""This machine's measured limits: how fast it reads memory and multiplies matrices."""

import os
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def let_blas_settle() -> None:
    """OpenBLAS threads spin for up to 0.1 s after a call, and would take cores from the next."""
    time.sleep(0.15)


def _best_seconds(run: Callable[[], object]) -> float:
    let_blas_settle()
    return min(timeit.repeat(run, number=1, repeat=7))


@cache
def read_bandwidth() -> float:
    """Bytes a second on all cores, by the faster of two ways to read far more than any cache."""
    values = np.ones(2**27)
    shards = np.array_split(values, CORES)
    with ThreadPoolExecutor(CORES) as pool:
        by_numpy = _best_seconds(lambda: list(pool.map(np.max, shards)))
    by_blas = _best_seconds(lambda: values @ values)
    return values.nbytes / min(by_numpy, by_blas)


@cache
def product_rate(dtype: str) -> float:
    """Floating-point operations a second in a large matrix product."""
    size = 2_000
    left, right = np.ones((2, size, size), dtype)
    return 2 * size**3 / _best_seconds(lambda: left @ right)
