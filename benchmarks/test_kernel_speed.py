"""Each kernel and special function beside the reference."""

from collections.abc import Callable
from functools import partial

import pytest

import fastlogit
from benchmarks.cases import Case, generate, in_both_dtypes
from benchmarks.report import Comparison
from fastlogit import reference, special

GRADIENT_CASES = in_both_dtypes(
    Case(10_000, 5),
    Case(10_000, 100),
    Case(100_000, 30),
    Case(4_000_000, 5),
    Case(1_000_000, 50),
    Case(500_000, 100),
    Case(50_000, 1_000),
    Case(1_000_000, 50, order="F"),
    Case(50_000, 1_000, order="F"),
    Case(10_000, 30, 3),
    Case(1_000_000, 5, 3),
    Case(500_000, 50, 5),
    Case(500_000, 50, 5, order="F"),
    Case(30_000, 1_000, 5),
    Case(200_000, 100, 10),
    Case(100_000, 30, 20),
    Case(20_000, 1_000, 20),
)
NLL_CASES = in_both_dtypes(
    Case(10_000, 5), Case(1_000_000, 50), Case(50_000, 1_000, order="F"), Case(200_000, 100, 10)
)
HESSIAN_CASES = in_both_dtypes(
    Case(1_000_000, 5), Case(200_000, 50, order="F"), Case(10_000, 1_000), Case(50_000, 30, 5)
)


def kernel(name: str, implementation: str, case: Case) -> Callable[[], object]:
    module = reference if implementation == "reference" else fastlogit
    return partial(getattr(module, name), *generate(case))


# The module scope runs both implementations of a case in turn, so its data is generated once.
@pytest.mark.parametrize("case", GRADIENT_CASES, ids=str, scope="module")
def test_nll_and_gradient(measure: Callable[..., None], implementation: str, case: Case) -> None:
    run = kernel("nll_and_gradient", implementation, case)
    measure("nll_and_gradient", Comparison(case, flops=2 * case.product_flops), run)


@pytest.mark.parametrize("case", NLL_CASES, ids=str, scope="module")
def test_nll(measure: Callable[..., None], implementation: str, case: Case) -> None:
    measure("nll", Comparison(case, flops=case.product_flops), kernel("nll", implementation, case))


@pytest.mark.parametrize("case", HESSIAN_CASES, ids=str, scope="module")
def test_hessian(measure: Callable[..., None], implementation: str, case: Case) -> None:
    # Only one triangle of the blocks, and of each block, need be computed.
    blocks, entries = (size * (size + 1) // 2 for size in (case.n_scores, 1 + case.columns))
    flops = case.product_flops + 2 * case.rows * blocks * entries
    measure("hessian", Comparison(case, flops=flops), kernel("hessian", implementation, case))


@pytest.mark.parametrize("name", ["sigmoid", "softplus", "logsumexp", "softmax"])
@pytest.mark.parametrize("case", in_both_dtypes(Case(100_000, 10)), ids=str)
def test_special(measure: Callable[..., None], implementation: str, case: Case, name: str) -> None:
    function = getattr(reference if implementation == "reference" else special, name)
    measure(name, Comparison(case), partial(function, generate(case)[0]))
