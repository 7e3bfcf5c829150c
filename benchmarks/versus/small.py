"""Offsets, paths, cross-validation, many models and streams, on small and middling inputs."""

import os
from collections.abc import Iterator

import numpy as np
import statsmodels.api as sm
from sklearn import linear_model

import fastlogit

from . import Comparison, labels
from .batch import batched_newton


def at_size(rng: np.random.Generator, n: int, p: int) -> Iterator[Comparison]:
    X, size = rng.standard_normal((n, p)) + rng.standard_normal((n, 1)), f"{n:,} × {p}"
    y, offset, with_constant = labels(rng, X), rng.standard_normal(n), sm.add_constant(X)
    yield Comparison(
        f"fit with an offset, {size}",
        lambda: fastlogit.fit(X, y, offset=offset),
        {"statsmodels Logit": lambda: sm.Logit(y, with_constant, offset=offset).fit(disp=0)},
    )

    three = labels(rng, X, 3)
    yield Comparison(
        f"summary of 3 classes, {size}",
        lambda: str(fastlogit.fit(X, three, covariance="classical").summary()),
        {
            "statsmodels MNLogit": lambda: str(
                sm.MNLogit(three, with_constant).fit(disp=0).summary()
            )
        },
    )

    strengths = np.geomspace(n, n / 1e4, 30)

    def warm_loop() -> None:
        estimator = linear_model.LogisticRegression(solver="newton-cholesky", warm_start=True)
        for strength in strengths:
            estimator.set_params(C=1 / strength).fit(X, y)

    yield Comparison(
        f"30-point ridge path, {size}",
        lambda: fastlogit.fit_path(X, y, 0, strengths, standardize=False),
        {"scikit-learn, warm starts": warm_loop},
    )
    yield Comparison(
        f"`LogisticRegressionCV`, {size}",
        lambda: fastlogit.LogisticRegressionCV().fit(X, y),
        {"scikit-learn": lambda: linear_model.LogisticRegressionCV().fit(X, y)},
    )

    stack, targets = np.stack([X] * 5), np.stack([labels(rng, X) for _ in range(5)])
    yield Comparison(
        f"`fit_many`, 5 × {size}",
        lambda: fastlogit.fit_many(stack, targets, l2=1),
        {"batched NumPy Newton": lambda: batched_newton(stack, targets)},
    )

    batches = list(zip(np.array_split(X, 4), np.array_split(y, 4), strict=True))
    estimator = linear_model.LogisticRegression(solver="newton-cholesky")
    yield Comparison(
        f"`fit_stream`, {size} in 4 batches",
        lambda: fastlogit.fit_stream(lambda: batches, l2=1),
        {
            "scikit-learn, all in memory": lambda: estimator.fit(
                *map(np.concatenate, zip(*batches, strict=True))
            )
        },
    )


def comparisons() -> Iterator[Comparison]:
    rng = np.random.default_rng(int(os.environ.get("SEED", 0)))
    yield from at_size(rng, 200, 5)
    yield from at_size(rng, 100_000, 20)
