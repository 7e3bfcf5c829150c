"""The tracked cases. Each takes under a millisecond, so that two builds can take turns quickly."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pytest

import fastlogit
from benchmarks.cases import Case, generate


def kernel(name: str, case: Case) -> Callable[[], object]:
    return partial(getattr(fastlogit, name), *generate(case))


def special(name: str, case: Case) -> Callable[[], object]:
    return partial(getattr(fastlogit.special, name), generate(case)[0])


def sparse_gradient(case: Case) -> Callable[[], object]:
    from scipy.sparse import csr_array

    X, *rest = generate(case)
    return partial(fastlogit.nll_and_gradient, csr_array(X * (X > 1)), *rest)


def fit(case: Case, **options: Any) -> Callable[[], object]:
    return partial(fastlogit.fit, *generate(case)[:2], **options)


def predict(case: Case, rows: int, calls: int = 1) -> Callable[[], object]:
    X, y, *_ = generate(case)
    model, X = fastlogit.fit(X, y, l2=1.0), X[:rows]
    return lambda: [model.predict_proba(X) for _ in range(calls)]


CASES = {
    "nll": partial(kernel, "nll", Case(60_000, 8)),
    "gradient": partial(kernel, "nll_and_gradient", Case(20_000, 50)),
    "gradient-float32-F": partial(kernel, "nll_and_gradient", Case(40_000, 50, 2, "float32", "F")),
    "gradient-softmax": partial(kernel, "nll_and_gradient", Case(8_000, 50, 10)),
    "gradient-sparse": partial(sparse_gradient, Case(8_000, 200)),
    "hessian": partial(kernel, "hessian", Case(8_000, 50)),
    "sigmoid": partial(special, "sigmoid", Case(30_000, 10)),
    "softmax": partial(special, "softmax", Case(20_000, 10)),
    "fit-small": partial(fit, Case(2_000, 10)),
    "fit-lbfgs": partial(fit, Case(5_000, 50), l2=1.0, solver="lbfgs"),
    "fit-l1": partial(fit, Case(2_000, 50), l1=20.0),
    "predict": partial(predict, Case(20_000, 30), 20_000),
    "predict-one-row": partial(predict, Case(1_000, 30), 1, calls=100),
}


@pytest.mark.parametrize("name", CASES)
def test_speed(time_in_turns: Callable[..., None], name: str) -> None:
    time_in_turns(CASES[name]())
