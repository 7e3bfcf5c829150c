"""Counts how often the comparison catches a planted slowdown, and how often it sees a false one."""

import argparse
import shutil
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.tracking.builds import build, working_tree
from benchmarks.tracking.compare import compare, slower

# Appended to the package's __init__.py.
PLANT = """
from time import perf_counter

for _name in ("machine", "pool"):
    import_module("._kernels." + _name, __name__).default_threads = lambda: 1


def _slowed(function, applies):
    def slow(X, *arguments, **options):
        start = perf_counter()
        result = function(X, *arguments, **options)
        end = start + (perf_counter() - start) * {factor}
        while applies(X) and perf_counter() < end:
            pass
        return result

    return slow


nll_and_gradient = _slowed(__getattr__("nll_and_gradient"), lambda X: hasattr(X, "nnz"))
fit_path = _slowed(__getattr__("fit_path"), lambda X: True)
"""
WITNESSES = {"gradient-sparse": "sparse pass", "path": "path", "threads-softmax": "one thread"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("planted", type=int, nargs="?", default=10, help="trials with slowdowns")
    parser.add_argument("clean", type=int, nargs="?", default=10, help="trials with none")
    parser.add_argument("--factor", type=float, default=1.15, help="of the planted slowdowns")
    arguments = parser.parse_args()
    base, caught, alarms = build(working_tree()), Counter[str](), 0
    with TemporaryDirectory() as folder:
        same, slow = (shutil.copytree(base, Path(folder, name)) for name in ("same", "slow"))
        with (slow / "fastlogit" / "__init__.py").open("a") as module:
            module.write(PLANT.format(factor=arguments.factor))
        for trial in range(1, 1 + arguments.planted):
            # Each case is judged on its own timings, so the others can be left out.
            caught.update(slower(compare(base, slow, list(WITNESSES))))
            counts = (f"{name} {caught[case]}" for case, name in WITNESSES.items())
            print(f"Caught in {trial} trials: {', '.join(counts)}.", flush=True)
        for trial in range(1, 1 + arguments.clean):
            alarms += bool(false := slower(compare(base, same)))
            print(f"False alarms in {trial} trials: {alarms}.", *false, flush=True)


if __name__ == "__main__":
    main()
