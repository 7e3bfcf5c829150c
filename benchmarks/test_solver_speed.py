"""Each solver beside the reference solver that is most like it."""

from collections.abc import Callable
from functools import partial

import pytest

import fastlogit
from benchmarks.cases import Case, generate
from benchmarks.report import Comparison
from fastlogit import reference

BASELINES = {
    "auto": reference.newton,
    "gd": reference.gradient_descent,
    "lbfgs": reference.gradient_descent,
    "newton": reference.newton,
    "newton-cg": reference.newton,
}
CASES = [
    Case(10_000, 5),
    Case(200_000, 30, dtype="float32", order="F"),
    Case(20_000, 200),
    Case(20_000, 20, 5),
]


@pytest.mark.parametrize("solver", BASELINES)
@pytest.mark.parametrize("case", CASES, ids=str, scope="module")
def test_fit(measure: Callable[..., None], implementation: str, case: Case, solver: str) -> None:
    X, y, *_ = generate(case)
    ours = partial(fastlogit.fit, X, y, l2=1.0, solver=solver)
    theirs = partial(BASELINES[solver], X, y, l2=1.0)
    passes = ours().n_passes
    comparison = Comparison(case, reads=passes, flops=2 * passes * case.product_flops)
    measure(f"fit, {solver}", comparison, theirs if implementation == "reference" else ours)
