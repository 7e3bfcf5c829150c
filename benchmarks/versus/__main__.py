"""python -m benchmarks.versus [module ...] prints a Markdown table of times and ratios."""

import argparse
import math
import pkgutil
import statistics
import time
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from ..machine import let_blas_settle
from . import Comparison

BUDGET = 0.25  # Seconds of repeats for each entrant.


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    """The median time and the result. A quick first call is a warm-up, and a slow one counts."""
    let_blas_settle()
    times: list[float] = []
    spent = 0.0
    while not times or (times[0] < 3 and spent < BUDGET and len(times) < 5000):
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
        spent += times[-1] * (len(times) > 1)
    # A rival in another process reports its own time, without that of starting it.
    return getattr(result, "seconds", statistics.median(times[1:] or times)), result


def duration(seconds: float) -> str:
    unit, size = next(pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 0)) if seconds >= pair[1])
    return f"{seconds / (size or 1e-6):.3g} {unit}"


def measure(comparison: Comparison) -> tuple[float, str]:
    """(the ratio, its row of the table)"""
    ours, result = timed(comparison.ours)
    runs = comparison.rivals() if callable(comparison.rivals) else comparison.rivals
    rivals = {name: timed(run) for name, run in runs.items()}
    name = min(rivals, key=lambda name: rivals[name][0])
    seconds, theirs = rivals[name]
    remark = comparison.check and comparison.check(result, theirs)
    rival = f"{name} ({remark})" if remark else name
    cells = comparison.name, duration(ours), rival, duration(seconds), f"{seconds / ours:.1f}x"
    return seconds / ours, f"| {' | '.join(cells)} |"


def main() -> None:
    modules = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=[m for m in modules if m[0] != "_"])
    parser.add_argument("-k", default="", help="only comparisons whose name contains this")
    parser.add_argument("--below", type=float, default=math.inf, help="print only lower ratios")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| operation | fastlogit | fastest alternative | its time | ratio |")
    print("| --- | --: | --- | --: | --: |")
    ratios = []
    for module in args.modules:
        for comparison in import_module(f"{__package__}.{module}").comparisons():
            if args.k in comparison.name:
                ratio, row = measure(comparison)
                ratios.append(ratio)
                if ratio < args.below:
                    print(row, flush=True)
    if args.below < math.inf:
        mean = statistics.geometric_mean(ratios)
        print(f"\nThe geometric mean of all {len(ratios)} comparisons is {mean:.1f}x.")


if __name__ == "__main__":
    main()
