"""Compares the working tree's speed with a revision's, and fails on a slowdown."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats.mstats import trimmed_mean_ci

from benchmarks.tracking.builds import build, working_tree
from benchmarks.tracking.runs import Timings, time_pair

TOLERATED = 1.05  # Rebuilding alone moves code, and with it speed, by a few percent.
FIRST_PAIRS, SECOND_PAIRS = 10, 16

TimePair = Callable[[Sequence[str], bool], tuple[Timings, Timings]]


class Ratio(NamedTuple):
    """The new time over the old, and its 99% confidence interval."""

    estimate: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        if self.low > TOLERATED:
            return "SLOWER"
        if self.high < 1 / TOLERATED:
            return "faster"
        return "unsure" if self.estimate > TOLERATED else ""


def measure(time: TimePair, cases: Sequence[str], pairs: int) -> dict[str, Ratio]:
    """A pair of processes is one observation, since its rounds share their memory layout."""
    observations = defaultdict(list)
    for pair in range(pairs):
        base, head = time(cases, pair % 2 == 1)
        for case in filter(base.__contains__, head):
            observations[case].append(np.median(np.log(np.divide(head[case], base[case]))))
    intervals = {case: trimmed_mean_ci(logs, alpha=0.01) for case, logs in observations.items()}
    return {case: Ratio(*np.exp([ends.mean(), *ends])) for case, ends in intervals.items()}


def judge(time: TimePair, cases: Sequence[str] = ()) -> dict[str, Ratio]:
    """Suspects are judged on fresh timings alone, free of the luck that made them suspects."""
    ratios = measure(time, cases, FIRST_PAIRS)
    if suspects := [case for case, ratio in ratios.items() if ratio.estimate > TOLERATED]:
        ratios |= measure(time, suspects, SECOND_PAIRS)
    return ratios


def compare(base: Path, head: Path, cases: Sequence[str] = ()) -> dict[str, Ratio]:
    return judge(partial(time_pair, base, head), cases)


def slower(ratios: dict[str, Ratio]) -> list[str]:
    return [case for case, ratio in ratios.items() if ratio.verdict == "SLOWER"]


def table(ratios: dict[str, Ratio], markdown: bool) -> str:
    rows = [("case", "new / old", "99% interval", "")] + [("---",) * 4] * markdown
    for case, (estimate, low, high) in ratios.items():
        rows.append((case, f"{estimate:.3f}", f"{low:.3f} to {high:.3f}", ratios[case].verdict))
    line = "| {} | {} | {} | {} |" if markdown else "{:22}{:>10}{:>18}  {}"
    return "\n".join(line.format(*row).rstrip() for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base", help="a git revision")
    parser.add_argument("cases", nargs="*", help="by default, all")
    parser.add_argument("--markdown", action="store_true")
    arguments = parser.parse_args()
    ratios = compare(build(arguments.base), build(working_tree()), arguments.cases)
    print(table(ratios, arguments.markdown))
    if cases := slower(ratios):
        sys.exit(f"Slower than {arguments.base}: {', '.join(cases)}")


if __name__ == "__main__":
    main()
