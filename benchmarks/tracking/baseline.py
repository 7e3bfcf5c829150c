"""Figures of fixed fits that noise cannot touch. Running this module records them anew."""

import json
import tracemalloc
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

import fastlogit
from benchmarks.cases import Case, generate
from fastlogit._kernels import simd

FILE = Path(__file__).with_suffix(".json")
PROBLEMS: dict[str, tuple[Case, dict[str, Any]]] = {
    "small": (Case(500, 8), {}),
    "tall": (Case(100_000, 20), {}),
    "tall-float32": (Case(100_000, 20, dtype="float32", order="F"), {"l2": 1.0}),
    "wide": (Case(2_000, 600), {"l2": 10.0}),
    "softmax": (Case(20_000, 20, 5), {"l2": 1.0}),
    "sparse": (Case(4_000, 600), {"l2": 10.0}),
    "l1": (Case(4_000, 200), {"l1": 40.0}),
    **{
        solver: (Case(10_000, 30), {"l2": 1.0, "solver": solver})
        for solver in ("gd", "lbfgs", "newton", "newton-cg")
    },
}
# (relative, absolute), beyond the range that the instruction sets gave.
MARGINS = {
    "passes": (0, 0),
    "iterations": (0, 0),
    "objective": (1e-6, 0),
    "peak_bytes": (0.1, 32_000),
}


def measure(name: str) -> dict[str, float]:
    case, options = PROBLEMS[name]
    X, y, *_ = generate(case)
    X = csr_array(X * (np.abs(X) > 2)) if name == "sparse" else X
    fastlogit.fit(X, y, threads=1, **options)  # The first fit also imports modules.
    tracemalloc.start()
    try:
        model = fastlogit.fit(X, y, threads=1, **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    return dict(zip(MARGINS, (model.n_passes, model.n_iter, model.objective, peak), strict=True))


def departures(figures: dict[str, float], ranges: dict[str, list[float]]) -> list[str]:
    """Gains count too: a stale baseline would let them be lost again."""
    found = []
    for figure, (relative, absolute) in MARGINS.items():
        low, high = ranges[figure]
        margin = relative * high + absolute
        if not low - margin <= figures[figure] <= high + margin:
            found.append(f"{figure}: {figures[figure]}, and the baseline has {low} to {high}")
    return found


def record(name: str) -> dict[str, list[float]]:
    runs = []
    for instruction_set in simd.available():
        simd.select(instruction_set)
        runs.append(measure(name))
    return {key: [end(run[key] for run in runs) for end in (min, max)] for key in MARGINS}


if __name__ == "__main__":
    lines = [f'  "{name}": {json.dumps(record(name))}' for name in PROBLEMS]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
