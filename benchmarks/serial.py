"""python -m benchmarks.serial: how much of each large fit no number of cores could speed up.

It is the time that the calling thread spends outside the pool, over the fit's time on one thread.
"""

import os
import statistics
import time

import numpy as np

import fastlogit
from fastlogit._kernels.pool import shared_time

from .peers import workloads

SMALL = ("small", "medium", "digits")
REPEATS = 5


def measure(problem: workloads.Problem, threads: int) -> tuple[float, float]:
    """(all the seconds, the serial ones)"""
    options = {"l1": problem.l1_ratio / problem.C, "l2": (1 - problem.l1_ratio) / problem.C}
    totals, serials = [], []
    for _ in range(REPEATS):
        start, shared = time.perf_counter(), shared_time()
        fastlogit.fit(problem.X, problem.y, threads=threads, **options)
        totals.append(time.perf_counter() - start)
        serials.append(totals[-1] - (shared_time() - shared))
    return statistics.median(totals), statistics.median(serials)


if __name__ == "__main__":
    print("| workload | one thread | two | serial share |\n| --- | --: | --: | --: |")
    for name in (name for name in workloads.WORKLOADS if name not in SMALL):
        problem = workloads.WORKLOADS[name](np.random.default_rng(int(os.environ.get("SEED", 0))))
        (alone, _), (both, serial) = measure(problem, 1), measure(problem, 2)
        print(f"| `{name}` | {alone * 1e3:.0f} ms | {both * 1e3:.0f} ms | {serial / alone:.0%} |")
