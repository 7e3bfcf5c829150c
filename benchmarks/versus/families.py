"""Ordinal and conditional logit, with errors, against statsmodels and R's survival package."""

import os
import shutil
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.miscmodels.ordinal_model import OrderedModel

import fastlogit

from . import Comparison
from .penalties import run_outside

CLOGIT = """
library(survival); read <- function(name) readBin(name, "double", file.size(name))
y <- read("y"); X <- matrix(read("X"), length(y)); group <- (seq_along(y) - 1) %/% SIZE
seconds <- system.time(fit <- clogit(y ~ X + strata(group), method = "exact"))[[3]]
writeBin(c(seconds, coef(fit)), "result")
"""


def by_statsmodels(kind: Any, *data: Any, **options: Any) -> np.ndarray:
    return kind(*data, **options).fit(method="bfgs", maxiter=1000, disp=0).params


def same_slopes(ours: Any, theirs: Any) -> None:
    slopes = np.ravel(getattr(theirs, "thetas", theirs))[: ours.coef.size]
    np.testing.assert_allclose(ours.coef[0], slopes, atol=2e-3)


def comparisons() -> Iterator[Comparison]:
    rng = np.random.default_rng(int(os.environ.get("SEED", 0)))
    for n in (300, 30_000):
        X = rng.standard_normal((n, 10))
        y = np.digitize(X @ rng.normal(0, 0.4, 10) + rng.logistic(size=n), [-2, -0.5, 0.5, 2])
        yield Comparison(
            f"`fit_ordinal`, {n:,} × 10, 5 levels",
            partial(fastlogit.fit_ordinal, X, y, covariance="classical"),
            {"statsmodels": partial(by_statsmodels, OrderedModel, y, X, distr="logit")},
            same_slopes,
        )
    for count, size in ((100, 4), (20_000, 12)):
        X, groups = rng.standard_normal((count * size, 10)), np.arange(count).repeat(size)
        scores = X @ rng.normal(0, 0.4, 10) + rng.normal(size=count)[groups]
        y = 1.0 * (scores > rng.logistic(size=len(X)))
        rivals: dict[str, Any] = {}
        if count < 1000:
            rivals["statsmodels"] = partial(by_statsmodels, ConditionalLogit, y, X, groups=groups)
        if shutil.which("Rscript"):
            command = ["Rscript", "-e", CLOGIT.replace("SIZE", str(size))]
            rivals["R's clogit"] = partial(run_outside, command, X, y, np.zeros(1))
        if rivals:
            yield Comparison(
                f"`fit_conditional`, {count:,} groups of {size} × 10, exact",
                partial(fastlogit.fit_conditional, X, y, groups, covariance="classical"),
                rivals,
                same_slopes,
            )
