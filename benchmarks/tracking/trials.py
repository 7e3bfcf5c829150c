"""Counts how often the comparison catches a planted slowdown, and how often it sees a false one."""

import argparse
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.tracking.builds import build, working_tree
from benchmarks.tracking.compare import compare, slower

PLANT = """
def nll(*arguments, _nll=__getattr__("nll")):
    from time import perf_counter

    start = perf_counter()
    result = _nll(*arguments)
    end = start + (perf_counter() - start) * {factor}
    while perf_counter() < end:
        pass
    return result
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=int, nargs="?", default=10)
    parser.add_argument("--factor", type=float, default=1.15, help="by which `nll` is slowed")
    arguments = parser.parse_args()
    base, caught, alarms = build(working_tree()), 0, 0
    with TemporaryDirectory() as folder:
        same, slow = (shutil.copytree(base, Path(folder, name)) for name in ("same", "slow"))
        with (slow / "fastlogit" / "__init__.py").open("a") as module:
            module.write(PLANT.format(factor=arguments.factor))
        for trial in range(1, 1 + arguments.trials):
            planted, false = compare(base, slow), slower(compare(base, same))
            caught += "nll" in slower(planted)
            alarms += bool(false)
            print(
                f"After {trial} of each: {caught} caught, {alarms} with false alarms.",
                "Planted {:.3f} ({:.3f} to {:.3f}).".format(*planted["nll"]),
                *false,
                flush=True,
            )


if __name__ == "__main__":
    main()
