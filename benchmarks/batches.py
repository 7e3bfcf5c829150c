"""python -m benchmarks.batches: the time and the peak memory of large scans and of many labels.

Each job runs in a process of its own, so that the peak is its own.
"""

import os
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from multiprocessing import get_context

import numpy as np
from scipy import sparse

import fastlogit

from .versus import labels

BLOCK_CELLS = 20_000_000


def scan(rng: np.random.Generator, rows: int, count: int) -> Callable[[], object]:
    """Genotypes of frequency 0.001 to 0.5, from an iterator that repeats one block."""
    X, width = rng.standard_normal((rows, 10)), BLOCK_CELLS // rows
    y = labels(rng, X)
    frequencies = rng.permutation(np.geomspace(1e-3, 0.5, width))
    block = np.array([rng.binomial(2, each, rows).astype(np.int8) for each in frequencies])
    return lambda: fastlogit.scan(X, y, islice(cycle([block.T]), count // width))


def many_labels(rng: np.random.Generator, rows: int, count: int) -> Callable[[], object]:
    """10,000 words, so 80 kB of coefficients for each label."""
    X = sparse.random_array((rows, 10_000), density=0.004, format="csr", random_state=rng) / 3
    y = sparse.random_array((rows, count), density=0.005, format="csr", random_state=rng) > 0
    return lambda: fastlogit.fit_many(X, y, l2=1)


JOBS = [
    (scan, 20_000, 20_000),
    (scan, 20_000, 200_000),
    (scan, 200_000, 20_000),
    (many_labels, 20_000, 5000),
]


def measure(job: Callable[..., Callable[[], object]], rows: int, count: int) -> str:
    call = job(np.random.default_rng(int(os.environ.get("SEED", 0))), rows, count)
    start = time.perf_counter()
    call()
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"| {job.__name__} | {rows:,} | {count:,} | {seconds:.1f} s | {peak / 1000:,.0f} MB |"


if __name__ == "__main__":
    print("| job | rows | models | time | peak memory |\n| --- | --: | --: | --: | --: |")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for arguments in JOBS:
            print(pool.submit(measure, *arguments).result(), flush=True)
