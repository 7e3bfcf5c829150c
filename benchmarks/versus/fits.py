"""Fits of many shapes against scikit-learn, which runs at its default and looser accuracy."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import fastlogit

from . import Comparison, labels

# rows, columns, classes, C, and what else is particular
CASES = [
    (30, 2, 2, 1, ""),
    (3000, 30, 2, 1, ""),
    (3000, 30, 5, 1, ""),
    (2_000_000, 1, 2, 1, ""),
    (1_000_000, 4, 3, 1, ""),
    (300_000, 20, 2, 1, "string labels"),
    (300_000, 20, 2, 1, "weights"),
    (300_000, 20, 2, 1, "pandas"),
    (200_000, 100, 2, 1, "int8"),
    (100_000, 300, 2, np.inf, ""),
    (100_000, 300, 2, 1e-5, ""),
    (50_000, 200, 2, 1, "column-major"),
    (5000, 2000, 2, 1, ""),
    (200, 400, 2, 1, ""),
    (100, 20_000, 2, 1, ""),
    (2000, 20_000, 2, 1, ""),
    (300, 5000, 5, 1, ""),
    (20_000, 50, 100, 1, ""),
    (20_000, 30, 1000, 1, ""),
    (100_000, 1000, 2, 1, "sparse"),
    (20_000, 1000, 10, 100, "sparse"),
]


def excess(X: Any, y: Any, weights: Any, ours: Any, theirs: Any) -> str:
    def objective(estimator: Any) -> float:
        own = np.searchsorted(estimator.classes_, y)
        logs = estimator.predict_log_proba(X)[np.arange(len(y)), own]
        return -(logs * (1 if weights is None else weights)).sum() + (estimator.coef_**2).sum() / (
            2 * estimator.C
        )

    return f"excess {objective(theirs) / objective(ours) - 1:.0e}"


def comparisons() -> Iterator[Comparison]:
    rng = np.random.default_rng(int(os.environ.get("SEED", 0)))
    for n, p, classes, C, kind in CASES:
        X: Any = rng.standard_normal((n, p)) + rng.standard_normal((n, 3)) @ rng.random((3, p))
        X = sparse.csr_array(X * (rng.random(X.shape) < 0.02)) if kind == "sparse" else X
        y, weights = labels(rng, X, classes), rng.random(n) if kind == "weights" else None
        y[:classes] = range(classes)
        y = np.array(["no", "yes"])[y] if kind == "string labels" else y
        convert = {"int8": np.int8, "pandas": pd.DataFrame, "column-major": np.asfortranarray}
        X = convert[kind](X) if kind in convert else X
        solvers = ["lbfgs", "newton-cg"] + ["newton-cholesky"] * (p * classes <= 1000)
        yield Comparison(
            f"fit, {n:,} × {p:,}, {classes:,} classes, C = {C:g}{', ' * bool(kind)}{kind}",
            partial(fastlogit.LogisticRegression(C=C).fit, X, y, weights),
            {
                solver: partial(
                    LogisticRegression(C=C, solver=solver, max_iter=1000).fit, X, y, weights
                )
                for solver in solvers
            },
            partial(excess, X, y, weights),
        )
