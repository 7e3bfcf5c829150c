"""Time each case twice, as fastlogit and as the reference, and print the comparison."""

import timeit
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pytest

from benchmarks.cases import Case
from benchmarks.machine import let_blas_settle
from benchmarks.report import Comparison, summary

SECONDS_PER_CASE = 0.25
COMPARISONS: dict[str, dict[Case, Comparison]] = defaultdict(dict)


@pytest.fixture(params=["fastlogit", "reference"])
def implementation(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture
def measure(benchmark: Any, implementation: str) -> Callable[..., None]:
    """`measure(name, comparison, run)` records the median time of `run()`."""

    def record(name: str, comparison: Comparison, run: Callable[[], object]) -> None:
        benchmark.group = name
        let_blas_settle()
        warm_up = timeit.timeit(run, number=1)
        benchmark.pedantic(run, rounds=max(3, int(SECONDS_PER_CASE / warm_up)))
        if benchmark.stats:  # None under --benchmark-disable.
            shared = COMPARISONS[name].setdefault(comparison.case, comparison)
            shared.seconds[implementation] = benchmark.stats.stats.median

    return record


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter: Any) -> None:
    if COMPARISONS:
        terminalreporter.section("fastlogit against the NumPy reference")
        terminalreporter.write_line("\n".join(summary(COMPARISONS)))
