"""Many models at once, and a table with categorical columns."""

import os
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import fastlogit

from . import Comparison, labels


def batched_newton(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """With l2 = 1, until every model is within 1e-6."""
    A = np.concatenate([np.ones((*X.shape[:2], 1)), X], axis=2)
    ridge, theta = np.append(0, np.ones(X.shape[2])), np.zeros((len(A), A.shape[2], 1))
    while True:
        p = 1 / (1 + np.exp(-A @ theta))
        gradient = A.mT @ (p - y[..., None]) + ridge[:, None] * theta
        step = np.linalg.solve((A * (p * (1 - p))).mT @ A + np.diag(ridge), gradient)
        theta -= step
        if (step.mT @ gradient).max() < 1e-6 * X.shape[1]:
            return theta[:, 1:, 0]


def same_coefficients(ours: Any, theirs: Any) -> None:
    np.testing.assert_allclose(ours.coef[:, 0], theirs, atol=0.02)


def comparisons() -> Iterator[Comparison]:
    rng = np.random.default_rng(int(os.environ.get("SEED", 0)))
    X = rng.standard_normal((10_000, 200, 10))
    y = (X @ rng.standard_normal((10_000, 10, 1)))[..., 0] / 2 > rng.logistic(size=X.shape[:2])
    for name, rival in {
        "batched NumPy Newton": lambda: batched_newton(X, y),
        "scikit-learn loop": lambda: [
            LogisticRegression(solver="newton-cholesky").fit(*pair).coef_[0]
            for pair in zip(X, y, strict=True)
        ],
    }.items():
        yield Comparison(
            "`fit_many`, 10,000 × 200 × 10",
            lambda: fastlogit.fit_many(X, y, l2=1),
            {name: rival},
            same_coefficients,
        )

    X = rng.standard_normal((100_000, 100)) + 0.5 * rng.standard_normal((100_000, 1))
    y = np.array([labels(rng, X) for _ in range(200)])
    yield Comparison(
        "`fit_many`, 200 label vectors on 100,000 × 100",
        lambda: fastlogit.fit_many(X, y),
        {"loop over `fit`": lambda: [fastlogit.fit(X, each).coef[0] for each in y]},
        same_coefficients,
    )

    if find_spec("glum"):
        from glum import GeneralizedLinearRegressor

        n = 1_000_000
        frame = pd.DataFrame(rng.standard_normal((n, 10))).add_prefix("x")
        scores = frame.to_numpy() @ rng.standard_normal(10) / 3
        for levels in (3, 12, 50, 200, 1000):
            codes = (rng.random(n) ** 2 * levels).astype(int)
            frame[f"c{levels}"] = pd.Categorical.from_codes(codes, [f"v{i}" for i in range(levels)])
            scores += rng.standard_normal(levels)[codes] / 2
        y = scores > rng.logistic(size=n)
        glum = GeneralizedLinearRegressor(family="binomial", alpha=1 / n, l1_ratio=0)
        yield Comparison(
            "table, 1,000,000 × 10 numeric and 5 categorical",
            lambda: fastlogit.fit(frame, y, l2=1),
            {"glum": lambda: glum.fit(frame, y)},
        )
