"""Fits in a process of their own, so that thread pools never meet and a slow fit can be cut off."""

import multiprocessing
import os
import pickle
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.machine import let_blas_settle
from benchmarks.peers.entrants import ENTRANTS
from benchmarks.peers.workloads import Problem

STARTUP_SECONDS = 120  # Some peers compile on first use.


class Timing(NamedTuple):
    entrant: str
    seconds: float
    objective: float


@contextmanager
def worker(entrant: str, file: Path, limit: float) -> Iterator[Callable[[float, float], Timing]]:
    """Give `fit(tol, budget)`, which times the entrant on the problem pickled in `file`.

    Fits far beyond `limit` seconds raise TimeoutError, and an entrant that fails, EOFError.
    """
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, entrant, file))
    process.start()
    theirs.close()

    def receive(seconds: float) -> Any:
        if not ours.poll(seconds):
            raise TimeoutError
        return ours.recv()

    def fit(tol: float, budget: float) -> Timing:
        ours.send((tol, budget))
        return Timing(*receive(2 * limit + budget + 3))

    try:
        receive(STARTUP_SECONDS)
        yield fit
    finally:
        process.kill()
        process.join()


def _serve(pipe: Connection, entrant: str, file: Path) -> None:
    warnings.simplefilter("ignore")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Some peers print from compiled code.
    problem = pickle.loads(file.read_bytes())
    sample = np.random.default_rng(0).permutation(len(problem.y))[:2_000]
    rows = np.union1d(sample, np.unique(problem.y, return_index=True)[1])  # Every class.
    try:
        ENTRANTS[entrant](replace(problem, X=problem.X[rows], y=problem.y[rows]), 1e-2)
        pipe.send("warmed up")
        while True:
            pipe.send(_time(entrant, problem, *pipe.recv()))
    except Exception as error:  # An entrant's failure is a result, not the end of the race.
        print(f"  {entrant} failed: {error!r:.200}", file=sys.stderr)


def _time(entrant: str, problem: Problem, tol: float, budget: float) -> Timing:
    """The median of as many fits as start within `budget` seconds, at least one."""
    let_blas_settle()
    times: list[float] = []
    while not times or sum(times) < budget:
        start = time.perf_counter()
        solution = ENTRANTS[entrant](problem, tol)
        times.append(time.perf_counter() - start)
    return Timing(entrant, statistics.median(times), problem.objective(*solution))
