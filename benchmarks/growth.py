"""python -m benchmarks.growth: how a fit's time grows with each dimension, in search of cliffs."""

import os
from functools import partial
from itertools import pairwise

import numpy as np

import fastlogit

from .versus import labels
from .versus.__main__ import duration, timed
from .versus.fits import Case

SWEEPS = [
    (Case(0, 30), "rows", 100, 3_000_000),
    (Case(0, 30, 5), "rows", 100, 1_000_000),
    (Case(0, 200, kind="L1"), "rows", 300, 300_000),
    (Case(0, 20_000, kind="sparse"), "rows", 1000, 1_000_000),
    (Case(20_000, 0), "columns", 2, 2000),
    (Case(1000, 0), "columns", 20, 20_000),
    (Case(1000, 0, C=0.05, kind="L1"), "columns", 20, 20_000),
    (Case(50_000, 0, kind="sparse"), "columns", 100, 1_000_000),
    (Case(20_000, 30), "classes", 3, 1000),
]


def seconds(case: Case, rng: np.random.Generator) -> float:
    X = case.matrix(rng)
    y = labels(rng, X, case.classes)
    y[: case.classes] = range(case.classes)
    estimator = fastlogit.LogisticRegression(C=case.C, l1_ratio=float("L1" in case.kind))
    return timed(partial(estimator.fit, X, y))[0]


def main() -> None:
    rng = np.random.default_rng(int(os.environ.get("SEED", 0)))
    print("| fit | sizes | times | steepest doubling | last tenfold |")
    print("| --- | --- | --- | --- | --: |")
    for case, dimension, low, high in SWEEPS:
        # Three steps make about tenfold.
        sizes = np.geomspace(low, high, 1 + round(3 * np.log10(high / low))).round().astype(int)
        times = [seconds(case._replace(**{dimension: int(size)}), rng) for size in sizes]
        powers = np.diff(np.log(times)) / np.diff(np.log(sizes))
        power, (before, after) = max(zip(powers, pairwise(sizes), strict=True))
        tenfold = 10 ** (np.log(times[-1] / times[-4]) / np.log(sizes[-1] / sizes[-4]))
        held = [
            f"{getattr(case, d):,} {d}" for d in ("rows", "columns", "classes") if d != dimension
        ]
        cells = (
            ", ".join(filter(None, [*held, case.kind])),
            f"{low:,} to {high:,} {dimension}",
            f"{duration(times[0])} to {duration(times[-1])}",
            f"{2**power:.1f}x, from {before:,} to {after:,}",
            f"{tenfold:.1f}x",
        )
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
