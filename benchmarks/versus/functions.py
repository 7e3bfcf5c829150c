"""Special functions, the likelihood, predictions, and saving."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import scipy.special
from scipy import sparse, stats
from sklearn.linear_model import LogisticRegression

import fastlogit
from fastlogit import reference, special

from . import Comparison, labels


def special_functions(rng: np.random.Generator) -> Iterator[Comparison]:
    rivals = {
        "sigmoid": scipy.special.expit,
        "log_sigmoid": scipy.special.log_expit,
        "logit": scipy.special.logit,
        "logistic_pdf": stats.logistic.pdf,
    }
    for name, rival in rivals.items():
        for n in (100, 4_000_000):
            x, ours = rng.random(n), getattr(special, name)
            yield Comparison(f"`{name}`, {n:,}", partial(ours, x), {"SciPy": partial(rival, x)})
    for name in ("logsumexp", "softmax", "log_softmax"):
        for shape, axis in (((10, 3), -1), ((10**6, 3), -1), ((4000, 1000), -1), ((4000, 1000), 0)):
            z = rng.standard_normal(shape)
            ours, rival = (
                partial(getattr(m, name), z, axis=axis) for m in (special, scipy.special)
            )
            yield Comparison(f"`{name}`, {shape}, axis {axis}", ours, {"SciPy": rival})


def likelihood(rng: np.random.Generator) -> Iterator[Comparison]:
    for n, p, classes in ((50, 4, 2), (300_000, 40, 2), (20_000, 1000, 2), (30_000, 30, 8)):
        X, y = rng.standard_normal((n, p)), rng.integers(0, classes, n)
        coef = rng.standard_normal((classes if classes > 2 else 1, p)) / p
        for name in ("nll", "nll_and_gradient", "hessian"):
            ours, rival = (partial(getattr(m, name), X, y, coef) for m in (fastlogit, reference))
            yield Comparison(f"`{name}`, {n:,} × {p:,}, {classes} classes", ours, {"NumPy": rival})


def predictions(rng: np.random.Generator) -> Iterator[Comparison]:
    for p, classes in ((30, 2), (30, 10), (300, 300)):
        X = rng.standard_normal((3000, p))
        y = np.arange(3000) % classes
        ours, theirs = (
            kind().fit(X, y) for kind in (fastlogit.LogisticRegression, LogisticRegression)
        )
        large = rng.standard_normal((15_000_000 // p, p))
        inputs = {"1 row": X[:1], f"{len(large):,} rows": large}
        if classes == 2:
            w, b = theirs.coef_[0], theirs.intercept_[0]
            yield Comparison(
                "`Model.predict_proba`, 1 row × 30",
                partial(ours.model_.predict_proba, X[:1]),
                {"NumPy": lambda x=X[:1], w=w, b=b: 1 / (1 + np.exp(-(x @ w + b)))},
            )
            inputs["float32"] = large.astype(np.float32)
            inputs["sparse"] = sparse.csr_array(large * (large > 1))
            inputs["pandas"], inputs["1 pandas row"] = pd.DataFrame(large), pd.DataFrame(X[:1])
        for kind, data in inputs.items():
            for method in ("predict", "predict_proba"):
                yield Comparison(
                    f"estimator's `{method}`, {kind} × {p}, {classes} classes",
                    partial(getattr(ours, method), data),
                    {"scikit-learn": partial(getattr(theirs, method), data)},
                )


def saving(rng: np.random.Generator) -> Iterator[Comparison]:
    X = rng.standard_normal((200, 50))
    y = labels(rng, X)
    model, estimator = fastlogit.fit(X, y, l2=1), LogisticRegression().fit(X, y)
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours"), Path(folder, "theirs")
        dump = partial(joblib.dump, estimator, theirs)
        dump(), model.save(ours)
        yield Comparison("`save`", partial(model.save, ours), {"joblib": dump})
        load = partial(joblib.load, theirs)
        yield Comparison("`load`", partial(fastlogit.load, ours), {"joblib": load})


def comparisons() -> Iterator[Comparison]:
    rng = np.random.default_rng(int(os.environ.get("SEED", 0)))
    for group in (special_functions, likelihood, predictions, saving):
        yield from group(rng)
