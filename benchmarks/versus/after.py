"""What follows a fit, against statsmodels, and predictions for records against a pipeline."""

import os
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import fastlogit

from . import Comparison, labels

FORMULA = "y ~ x0 * kind + x1 + x2"


def at_size(rng: np.random.Generator, n: int) -> Iterator[Comparison]:
    X, kinds = rng.standard_normal((n, 3)), rng.choice(list("abcd"), n)
    table = pd.DataFrame(X).add_prefix("x").assign(kind=kinds, y=labels(rng, X))
    fit = partial(fastlogit.fit, FORMULA, table, covariance="classical")
    ours, theirs = fit(), smf.logit(FORMULA, table).fit(disp=0)
    general = smf.glm(FORMULA, table, family=sm.families.Binomial()).fit()
    for name, own, rival in [
        ("formula fit", fit, lambda: smf.logit(FORMULA, table).fit(disp=0)),
        ("`test`", lambda: ours.test(["x1", "x2"]), lambda: theirs.wald_test("x1, x2")),
        ("`marginal_effects`", lambda: ours.marginal_effects(table), theirs.get_margeff),
        (
            "`predict_interval`",
            lambda: ours.predict_interval(table),
            lambda: general.get_prediction(table).conf_int(),
        ),
        (
            "`diagnostics`",
            lambda: ours.diagnostics(table),
            lambda: general.get_influence().cooks_distance,
        ),
    ]:
        yield Comparison(f"{name}, {n:,} rows", own, {"statsmodels": rival})

    records = table.drop(columns="y").to_dict("records")
    pipeline = make_pipeline(DictVectorizer(), LogisticRegression()).fit(records, table.y)
    yield Comparison(
        f"`predict_proba`, {n:,} dicts",
        partial(fastlogit.fit(table, "y", l2=1).predict_proba, records),
        {"scikit-learn pipeline": partial(pipeline.predict_proba, records)},
    )


def comparisons() -> Iterator[Comparison]:
    rng = np.random.default_rng(int(os.environ.get("SEED", 0)))
    yield from at_size(rng, 200)
    yield from at_size(rng, 200_000)
