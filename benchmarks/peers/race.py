"""One workload's race: fastlogit at its defaults, each peer at its loosest accurate tolerance."""

import json
import pickle
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

import fastlogit
from benchmarks.machine import product_rate, read_bandwidth
from benchmarks.peers.entrants import rivals
from benchmarks.peers.optimum import optimum
from benchmarks.peers.worker import Timing, worker
from benchmarks.peers.workloads import WORKLOADS, Problem

ACCURACY = 1e-6
TOLERANCES = [10 ** (-step / 2) for step in range(2, 25)]
REPEAT_SECONDS = 1.5
# For each workload, the winners of a survey of all the peers, and the tolerances that they needed.
FASTEST = json.loads(Path(__file__).with_name("fastest.json").read_text())


class Outcome(NamedTuple):
    """A timing is None where no fit was accurate in time."""

    workload: str
    shape: tuple[int, int]
    n_classes: int
    ours: Timing | None
    peer: Timing | None
    passes: int
    floor: float  # The seconds that so many passes take at this machine's limits.

    @property
    def speed_up(self) -> float | None:
        return self.peer.seconds / self.ours.seconds if self.ours and self.peer else None


def race(workload: str, seed: int, limit: float, survey: bool) -> Outcome:
    problem = WORKLOADS[workload](np.random.default_rng(seed))
    best = optimum(problem)
    promised = min(ACCURACY, 0.01 / len(problem.y))
    print(workload, file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "problem.pickle")
        file.write_bytes(pickle.dumps(problem))
        ours = _time_to_reach(
            best * (1 + promised), entrant="fastlogit", tolerances=[0.0], file=file, limit=limit
        )
        fastest = None
        peers = dict.fromkeys(rivals(problem), 1.0)
        if not survey:
            peers = {
                name: tol for name, tol in FASTEST.get(workload, {}).items() if name in peers
            } or peers
        for name, needed in peers.items():
            tolerances = [tol for tol in TOLERANCES if tol <= 4 * needed]
            timing = _time_to_reach(
                best * (1 + ACCURACY), entrant=name, tolerances=tolerances, file=file, limit=limit
            )
            if timing and (fastest is None or timing.seconds < fastest.seconds):
                fastest = timing
                limit = min(limit, max(1.5 * timing.seconds, 0.5))  # Slower ones cannot win.
    passes, floor = _floor(problem)
    return Outcome(
        workload,
        shape=problem.X.shape,
        n_classes=problem.n_classes,
        ours=ours,
        peer=fastest,
        passes=passes,
        floor=floor,
    )


def _floor(problem: Problem) -> tuple[int, float]:
    """Each pass reads X once, and multiplies it twice by a vector for each class."""
    X, estimator = problem.X, fastlogit.LogisticRegression(C=problem.C, l1_ratio=problem.l1_ratio)
    model = estimator.fit(X, problem.y).model_
    n_bytes = X.data.nbytes + X.indices.nbytes if issparse(X) else X.nbytes
    flops = 4 * X.size * len(model.coef)
    seconds = max(n_bytes / read_bandwidth(), flops / product_rate(X.dtype.name))
    return model.n_passes, model.n_passes * seconds


def _time_to_reach(
    goal: float, entrant: str, tolerances: Sequence[float], file: Path, limit: float
) -> Timing | None:
    """Tighten the tolerance until the objective is at most `goal`, then time that fit."""
    with suppress(TimeoutError, EOFError), worker(entrant, file, limit) as fit:
        for tol in tolerances:
            timing = fit(tol, 0.0)
            if timing.objective <= goal:
                if timing.seconds < 3 * REPEAT_SECONDS:
                    timing = fit(tol, REPEAT_SECONDS)
                print(f"  {entrant:26}{timing.seconds:9.4f} s", file=sys.stderr)
                return timing
            if timing.seconds > limit:
                break
    print(f"  {entrant:26}not accurate within {limit:.1f} s", file=sys.stderr)
    return None
