"""Fits of many shapes, against scikit-learn at the loosest tolerance that comes within 1e-6."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import fastlogit

from . import Comparison, Rivals, cheapest, labels

TOLERANCES = [10 ** (-step / 2) for step in range(5, 23)]


class Case(NamedTuple):
    rows: int
    columns: int
    classes: int = 2
    C: float = 1
    kind: str = ""

    def __str__(self) -> str:
        size = f"{self.rows:,} × {self.columns:,}, {self.classes:,} classes, C = {self.C:g}"
        return f"fit, {size}{', ' * bool(self.kind)}{self.kind}"

    def matrix(self, rng: np.random.Generator) -> Any:
        """Dense columns share three factors. Sparse ones range from common to rare."""
        n, p = self.rows, self.columns
        if "sparse" not in self.kind:
            return rng.standard_normal((n, p)) + rng.standard_normal((n, 3)) @ rng.random((3, p))
        rows = np.repeat(np.arange(n), 20)
        columns = (rng.random(len(rows)) ** 2 * p).astype(np.int32)
        return sparse.csr_matrix((rng.random(len(rows)), (rows, columns)), (n, p))

    def solvers(self) -> list[str]:
        liblinear = ["liblinear"] * (self.classes == 2 and np.inf > self.C)
        if "L1" in self.kind:
            return liblinear or ["saga"]
        newton = ["newton-cholesky"] * (self.columns * self.classes <= 1000)
        return [*newton, "newton-cg", "lbfgs", *liblinear]


CASES = [
    Case(30, 2),
    Case(3000, 30),
    Case(3000, 30, 5),
    Case(2_000_000, 1),
    Case(1_000_000, 4, 3),
    Case(300_000, 20, kind="string labels"),
    Case(300_000, 20, kind="weights"),
    Case(300_000, 20, kind="pandas"),
    Case(200_000, 100, kind="int8"),
    Case(100_000, 300, C=np.inf),
    Case(100_000, 300, C=1e-5),
    Case(50_000, 200, kind="column-major"),
    Case(10_000, 4000, kind="float32"),
    Case(5000, 2000),
    Case(200, 400),
    Case(100, 20_000),
    Case(2000, 20_000),
    Case(1000, 100, 5),
    Case(300, 1000, 4),
    Case(300, 5000, 5),
    Case(2000, 500, 20),
    Case(500, 20, 50),
    Case(20_000, 50, 100),
    Case(5000, 30, 1000),
    Case(100_000, 1000, kind="sparse"),
    Case(10_000, 300, kind="sparse"),
    Case(1000, 5000, kind="sparse"),
    Case(20_000, 1_000_000, kind="sparse"),
    Case(20_000, 1000, classes=10, C=100, kind="sparse"),
    Case(5000, 10_000, 100, kind="sparse"),
    Case(200, 1000, kind="L1"),
    Case(5000, 500, kind="L1"),
    Case(1000, 100, classes=5, C=0.1, kind="L1"),
    Case(1000, 5000, kind="L1, sparse"),
    Case(10_000, 300, kind="L1, sparse"),
    Case(10_000, 20_000, kind="L1, sparse"),
]
FORMS = {
    "int8": np.int8,
    "float32": np.float32,
    "pandas": pd.DataFrame,
    "column-major": np.asfortranarray,
}


def compare(case: Case, rng: np.random.Generator) -> Comparison:
    X = case.matrix(rng)
    y = labels(rng, X, case.classes)
    y[: case.classes] = range(case.classes)
    weights = rng.random(case.rows) if case.kind == "weights" else None
    named = np.array(["no", "yes"])[y] if case.kind == "string labels" else y
    X = FORMS[case.kind](X) if case.kind in FORMS else X
    exact = X.astype(np.float64)
    options = {"C": case.C, "l1_ratio": float("L1" in case.kind)}
    ours = partial(fastlogit.LogisticRegression(**options).fit, X, named, weights)

    def objective(estimator: Any) -> float:
        scores = np.asarray(exact @ estimator.coef_.T.astype(np.float64)) + estimator.intercept_
        scores = np.hstack([0 * scores, scores]) if case.classes == 2 else scores
        losses = np.logaddexp.reduce(scores, axis=1) - scores[np.arange(case.rows), y]
        penalty = abs(estimator.coef_) if options["l1_ratio"] else estimator.coef_**2 / 2
        return float(np.sum(losses * (1 if weights is None else weights)) + penalty.sum() / case.C)

    def rivals() -> Rivals:
        def run(solver: str, tol: float) -> Any:
            # LIBLINEAR penalises the intercept, which a large scale makes harmless.
            settings = {"solver": solver, "tol": tol, "max_iter": 5000, "intercept_scaling": 100}
            return LogisticRegression(**options, **settings).fit(X, named, weights)

        best = objective(ours())
        runs = {name: [partial(run, name, tol) for tol in TOLERANCES] for name in case.solvers()}
        return cheapest(runs, lambda theirs: (objective(theirs) / best - 1) / 1e-6)

    def check(own: Any, theirs: Any) -> str | None:
        excess = objective(theirs) / objective(own) - 1
        assert excess > -min(1e-6, 0.01 / case.rows)
        return f"still {excess:.0e} above" if excess > 1e-6 else None

    return Comparison(str(case), ours, rivals, check)


def comparisons() -> Iterator[Comparison]:
    for index, case in enumerate(CASES):
        yield compare(case, np.random.default_rng([int(os.environ.get("SEED", 0)), index]))
