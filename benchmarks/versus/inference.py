"""A fit with its table of errors, against statsmodels."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import statsmodels.api as sm

import fastlogit

from . import Comparison


def compare(rows: int, columns: int, kind: str) -> Comparison:
    rng = np.random.default_rng(int(os.environ.get("SEED", 0)))
    X = rng.standard_normal((rows, columns))
    y = (X @ rng.standard_normal(columns) / columns**0.5 > rng.logistic(size=rows)).astype(int)
    with_constant, groups = sm.add_constant(X), rng.integers(rows // 10, size=rows)
    ours, theirs = {
        "classical": ({"covariance": "classical"}, {}),
        "robust": ({"covariance": "robust"}, {"cov_type": "HC0"}),
        "clustered": (
            {"clusters": groups},
            {"cov_type": "cluster", "cov_kwds": {"groups": groups}},
        ),
    }[kind]

    def with_fastlogit() -> Any:
        summary = fastlogit.fit(X, y, **ours).summary()
        str(summary)
        return summary

    def with_statsmodels() -> Any:
        result = sm.Logit(y, with_constant).fit(disp=0, **theirs)
        str(result.summary())
        return result

    def check(summary: Any, result: Any) -> None:
        correction = (rows - 1) / (rows - columns - 1) if kind == "clustered" else 1
        np.testing.assert_allclose(summary.std_error[0] * correction**0.5, result.bse, rtol=1e-5)

    name = f"summary with {kind} errors, {rows:,} × {columns}"
    return Comparison(name, with_fastlogit, {"statsmodels Logit": with_statsmodels}, check)


def comparisons() -> Iterator[Comparison]:
    for rows, columns in ((500, 8), (1_000_000, 50)):
        for kind in ("classical", "robust", "clustered"):
            yield compare(rows, columns, kind)
