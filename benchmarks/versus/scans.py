"""One model for each candidate column, and one for each label."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import statsmodels.api as sm
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

import fastlogit

from . import Comparison, labels


def scans(rng: np.random.Generator, n: int, count: int) -> Iterator[Comparison]:
    X = rng.standard_normal((n, 10))
    y, frequencies = labels(rng, X), np.geomspace(20 / n, 0.5, count)
    genotypes = rng.binomial(2, frequencies, (n, count)).astype(np.int8)

    def loop() -> list[float]:
        designs = (np.column_stack([np.ones(n), X, column]) for column in genotypes.T)
        return [sm.Logit(y, design).fit(disp=0).bse[-1] for design in designs]

    yield Comparison(
        f"`scan`, {count} genotypes of {n:,} rows",
        lambda: fastlogit.scan(X, y, genotypes),
        {"statsmodels loop": loop},
        lambda ours, theirs: np.testing.assert_allclose(ours.std_error, theirs, 1e-3),
    )


def taggers(rng: np.random.Generator, n: int, words: int, count: int) -> Iterator[Comparison]:
    places = np.arange(n).repeat(40), (words ** rng.random(40 * n)).astype(np.int32) - 1
    X = sparse.csr_matrix((np.full(40 * n, 0.15), places), (n, words))
    tags = X @ rng.normal(0, 1, (words, count)) - 2 > rng.logistic(size=(n, count))
    theirs = OneVsRestClassifier(LogisticRegression(solver="newton-cg", tol=1e-5))
    size = f"{count} labels of {n:,} × {words:,}, sparse"
    yield Comparison(
        f"`fit_many`, {size}",
        lambda: fastlogit.fit_many(X, tags.T, l2=1),
        {"scikit-learn": lambda: theirs.fit(X, tags)},
    )
    ours = fastlogit.fit_many(X, tags.T, l2=1)

    def by_numpy() -> Any:
        return np.argpartition(X @ ours.coef[:, 0].T + ours.intercept[:, 0], -3)[:, -3:]

    yield Comparison(f"`predict_top`, {size}", lambda: ours.predict_top(X, 3), {"NumPy": by_numpy})


def comparisons() -> Iterator[Comparison]:
    rng = np.random.default_rng(int(os.environ.get("SEED", 0)))
    yield from scans(rng, 300, 10)
    yield from scans(rng, 20_000, 100)
    yield from taggers(rng, 500, 2000, 8)
    yield from taggers(rng, 20_000, 20_000, 64)
