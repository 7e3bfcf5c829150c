"""Each function here prepares one call of the public API on seeded data, and returns it."""

import io
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

import fastlogit
from benchmarks.cases import Case, generate

Call = Callable[[], object]
GROUP_SIZE = 5


def kernel(name: str, case: Case) -> Call:
    return partial(getattr(fastlogit, name), *generate(case))


def special(name: str, case: Case) -> Call:
    return partial(getattr(fastlogit.special, name), generate(case)[0])


def sparse_gradient(case: Case) -> Call:
    from scipy.sparse import csr_array

    X, *rest = generate(case)
    return partial(fastlogit.nll_and_gradient, csr_array(X * (X > 1)), *rest)


def fitting(name: str, case: Case, **options: Any) -> Call:
    return partial(attrgetter(name)(fastlogit), *generate(case)[:2], **options)


def estimator(name: str, case: Case) -> Call:
    return partial(getattr(fastlogit, name)().fit, *generate(case)[:2])


def text(rows: int, words: int, classes: int, **options: Any) -> Call:
    """Thirty words in each row, drawn by Zipf's law."""
    from scipy.sparse import csr_array

    rng = np.random.default_rng(0)
    places = np.arange(rows).repeat(30), (words ** rng.random(30 * rows)).astype(int) - 1
    X = csr_array((np.full(30 * rows, 0.2), places), (rows, words))
    y = (X @ rng.normal(0, 2, (words, classes)) + rng.gumbel(size=(rows, classes))).argmax(axis=1)
    return partial(fastlogit.fit, X, y, **options)


def table(case: Case) -> Any:
    import pandas as pd

    X, y, *_ = generate(case)
    rows = np.arange(case.rows)
    kinds = pd.Categorical.from_codes(rows % 7, list("abcdefg"))
    return pd.DataFrame(X).add_prefix("x").assign(kind=kinds, firm=rows // 20, y=y)


def fit_table(case: Case, **options: Any) -> Call:
    return partial(fastlogit.fit, table(case), "y", **options)


def study(case: Case) -> Call:
    data = table(case)

    def run() -> object:
        small, large = (
            fastlogit.fit(formula, data, covariance="classical")
            for formula in ("y ~ x0", "y ~ x0 * kind + x1")
        )
        after = large.marginal_effects(data), large.predict_interval(data), large.test("x1")
        return after, fastlogit.compare(small, large), str(fastlogit.side_by_side([small, large]))

    return run


def conditional(case: Case) -> Call:
    groups = np.arange(case.rows) // GROUP_SIZE
    return partial(fastlogit.fit_conditional, *generate(case)[:2], groups)


def many(case: Case, models: int) -> Call:
    X, y, *_ = generate(case)
    stack = X.reshape(models, -1, case.columns)
    return partial(fastlogit.fit_many, stack, y.reshape(models, -1), l2=1.0)


def many_labels(case: Case, labels: int) -> Call:
    X, y, *_ = generate(case)
    return partial(fastlogit.fit_many, X, np.array([np.roll(y, k) for k in range(labels)]), l2=1.0)


def scan(case: Case, candidates: int) -> Call:
    frequencies = np.geomspace(0.005, 0.5, candidates)
    genotypes = np.random.default_rng(0).binomial(2, frequencies, (case.rows, candidates))
    return partial(fastlogit.scan, *generate(case)[:2], genotypes.astype(np.int8))


def stream(case: Case) -> Call:
    batches = list(zip(*(np.array_split(part, 4) for part in generate(case)[:2]), strict=True))
    return partial(fastlogit.fit_stream, lambda: batches, l2=1.0)


def partitions(case: Case) -> Call:
    from dask.array import from_array

    X, y = (from_array(part, case.rows // 4, name=False) for part in generate(case)[:2])
    return partial(fastlogit.dask.fit, X, y, l2=1.0)


def predict(case: Case, rows: int, calls: int = 1) -> Call:
    X, y, *_ = generate(case)
    model, X = fastlogit.fit(X, y, l2=1.0), X[:rows]
    return lambda: [model.predict_proba(X) for _ in range(calls)]


def method(name: str, case: Case, *arguments: Any) -> Call:
    return partial(getattr(fastlogit.fit(table(case), "y"), name), *arguments)


def save_and_load(case: Case) -> Call:
    model = fastlogit.fit(*generate(case)[:2])

    def run() -> object:
        model.save(file := io.BytesIO())
        return fastlogit.load(io.BytesIO(file.getvalue()))

    return run
