"""A statistician's jobs on a million rows: a formula with its effects, and absorbed factors."""

import os
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import fastlogit

from . import Comparison

ROWS = 1_000_000
FORMULAS = {
    "columns": "y ~ x0 + x1 + x2 + x3 + x4 + origin + carrier",
    "a spline and an interaction": "y ~ x0 * origin + bs(x1, 4) + np.exp(x2) + x3 + carrier",
}
PANELS = (50_000, 1000), (50_000, 1000, 300), (100_000, 100_000)


def panel(rng: np.random.Generator, sizes: tuple[int, ...]) -> pd.DataFrame:
    codes = [rng.integers(size, size=ROWS) for size in sizes]
    effects = sum(rng.normal(0, 0.5, size)[own] for size, own in zip(sizes, codes, strict=True))
    table = pd.DataFrame(rng.standard_normal((ROWS, 5)) + 0.3 * effects[:, None]).add_prefix("x")
    y = table.to_numpy() @ np.linspace(-0.5, 0.5, 5) + effects > rng.logistic(size=ROWS)
    return table.assign(y=1.0 * y, **{f"f{k}": own for k, own in enumerate(codes)})


def study(formula: str, table: pd.DataFrame) -> Any:
    model = fastlogit.fit(formula, table, covariance="classical")
    return str(model.summary()), str(model.marginal_effects(table)), -model.objective


def study_by_statsmodels(formula: str, table: pd.DataFrame) -> Any:
    """Its effects are of the design's columns, which is less work than going through them."""
    fit = smf.logit(formula, table).fit(disp=0)
    return str(fit.summary()), str(fit.get_margeff().summary()), fit.llf


def comparisons() -> Iterator[Comparison]:
    rng = np.random.default_rng(int(os.environ.get("SEED", 0)))
    table = panel(rng, (3, 16))
    table = table.assign(origin=table.f0.map("o{}".format), carrier=table.f1.map("c{}".format))
    for name, formula in FORMULAS.items():
        yield Comparison(
            f"formula of {name}, with summary and marginal effects",
            partial(study, formula, table),
            {"statsmodels": partial(study_by_statsmodels, formula, table)},
            lambda ours, theirs: np.testing.assert_allclose(ours[2], theirs[2]),
        )
    for sizes in PANELS if find_spec("pyfixest") else ():
        from pyfixest import feglm

        table, factors = panel(rng, sizes), [f"f{k}" for k in range(len(sizes))]
        formula = f"y ~ x0 + x1 + x2 + x3 + x4 | {' + '.join(factors)}"
        yield Comparison(
            f"absorbing {' × '.join(map('{:,}'.format, sizes))} levels, with errors",
            partial(fastlogit.fit, formula, table, covariance="classical"),
            {"pyfixest": partial(feglm, formula, table, "logit", "iid")},
            lambda ours, theirs: np.testing.assert_allclose(ours.coef[0], theirs.coef(), atol=1e-3),
        )
