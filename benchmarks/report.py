"""The summary that sets each timing beside the reference's and the machine's limit."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import geometric_mean

from benchmarks import machine
from benchmarks.cases import Case


@dataclass
class Comparison:
    """The work in one call, and the seconds that each implementation took."""

    case: Case
    reads: int = 1
    flops: int = 0
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def ratio(self) -> float:
        return self.seconds["reference"] / self.seconds["fastlogit"]

    def __str__(self) -> str:
        ours, nbytes = self.seconds["fastlogit"], self.reads * self.case.nbytes
        shortest, limit = max(
            (nbytes / machine.read_bandwidth(), "memory"),
            (self.flops / machine.product_rate(self.case.dtype), "arithmetic"),
        )
        return (
            f"{self.case!s:30}{1e3 * ours:10.3f}{1e3 * self.seconds['reference']:14.3f}"
            f"{self.ratio:8.1f}x{nbytes / ours / 1e9:8.1f}{shortest / ours:8.0%} of {limit}"
        )


def summary(comparisons: dict[str, dict[Case, Comparison]]) -> Iterator[str]:
    yield (
        f"{machine.CORES} cores read {machine.read_bandwidth() / 1e9:.0f} GB/s and multiply at "
        f"{machine.product_rate('float64') / 1e9:.0f} GFLOP/s in float64, "
        f"{machine.product_rate('float32') / 1e9:.0f} in float32. Data in cache can pass 100%."
    )
    for name, by_case in comparisons.items():
        if complete := [each for each in by_case.values() if len(each.seconds) == 2]:
            ratios = [each.ratio for each in complete]
            yield f"\n{name:30}{'ms':>10}{'reference ms':>14}{'ratio':>9}{'GB/s':>8}{'limit':>8}"
            yield from map(str, complete)
            yield f"geometric mean {geometric_mean(ratios):.1f}x, worst {min(ratios):.1f}x"
