"""Lasso paths against adelie and glmnet, and cross-validation against scikit-learn.

adelie pins other versions of our dependencies, so it runs under the Python named by ADELIE_PYTHON.
glmnet needs Rscript. A rival that is not there is left out.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import linear_model

import fastlogit

from . import Comparison, labels

ADELIE = """
import os, time, numpy as np, scipy.sparse, adelie
y, strengths = np.fromfile("y"), np.fromfile("strengths")
if os.path.exists("indices"):
    parts = np.fromfile("X"), np.fromfile("indices", np.int32), np.fromfile("starts", np.int32)
    X = scipy.sparse.csc_matrix(parts, (len(y), len(parts[2]) - 1))
else:
    X = np.fromfile("X").reshape((len(y), -1), order="F")
runs = []
for threads in (1, os.cpu_count()):
    start = time.perf_counter()
    wrap = adelie.matrix.sparse if scipy.sparse.issparse(X) else adelie.matrix.dense
    state = adelie.grpnet(wrap(X, n_threads=threads), adelie.glm.binomial(y), n_threads=threads,
                          lmda_path=strengths / len(y), early_exit=False, progress_bar=False)
    runs.append(time.perf_counter() - start)
np.append(min(runs), np.column_stack([state.intercepts, state.betas.toarray()])).tofile("result")
"""
GLMNET = """
suppressMessages(library(glmnet)); glmnet.control(fdev = 0, devmax = 1)
read <- function(name, type = "double") readBin(name, type, file.size(name))
y <- read("y"); n <- length(y)
X <- if (file.exists("indices")) {
  starts <- read("starts", "integer")
  sparseMatrix(i = read("indices", "integer"), p = starts, x = read("X"), index1 = FALSE,
               dims = c(n, length(starts) - 1))
} else matrix(read("X"), n)
lambda <- read("strengths") / n
seconds <- system.time(fit <- glmnet(X, y, "binomial", lambda = lambda, standardize = FALSE))[[3]]
writeBin(c(seconds, as.vector(as.matrix(coef(fit)))), "result")
"""


class Outside(NamedTuple):
    seconds: float
    thetas: np.ndarray


def run_outside(command: list[str], X: Any, y: np.ndarray, strengths: np.ndarray) -> Outside:
    """Each rival gets X in its own favourite layout, and the conversion is not timed."""
    arrays = {"y": y.astype(float), "strengths": strengths}
    if sparse.issparse(X):
        columns = X.tocsc()
        arrays["X"] = columns.data
        arrays |= {"indices": columns.indices.astype("i4"), "starts": columns.indptr.astype("i4")}
    else:
        arrays["X"] = X.T.copy()
    with tempfile.TemporaryDirectory() as folder:
        for name, array in arrays.items():
            array.tofile(Path(folder, name))
        subprocess.run(command, cwd=folder, check=True)
        result = np.fromfile(Path(folder, "result"))
    return Outside(result[0], result[1:].reshape(len(strengths), -1))


def compare_objectives(X: Any, y: np.ndarray, ours: Any, theirs: Outside) -> str:
    def objectives(thetas: np.ndarray) -> np.ndarray:
        margins = (X @ thetas[:, 1:].T + thetas[:, 0]) * (1 - 2 * y)[:, None]
        return np.logaddexp(0, margins).sum(axis=0) + ours.strengths * abs(thetas[:, 1:]).sum(
            axis=1
        )

    excess = (
        objectives(theirs.thetas) / objectives(np.hstack([ours.intercept, ours.coef[:, 0]])) - 1
    )
    assert excess.min() > -min(1e-6, 0.01 / len(y))
    return f"its objective less ours: {excess.min():.0e} to {excess.max():.0e}"


def path_inputs(rng: np.random.Generator) -> Iterator[tuple[str, Any]]:
    for name, shape in (("wide", (1000, 10_000)), ("tall", (100_000, 100))):
        X = rng.standard_normal(shape)
        X[:, 1:] = 0.8 * X[:, 1:] + 0.6 * X[:, :-1]
        yield name, X
    rows, columns = (
        np.repeat(np.arange(20_000), 50),
        (rng.random(1_000_000) ** 3 * 50_000).astype(int),
    )
    yield "sparse", sparse.csr_matrix((rng.random(len(rows)), (rows, columns)), (20_000, 50_000))


def comparisons() -> Iterator[Comparison]:
    rng, commands = np.random.default_rng(int(os.environ.get("SEED", 0))), {}
    if "ADELIE_PYTHON" in os.environ:
        commands["adelie"] = [os.environ["ADELIE_PYTHON"], "-c", ADELIE]
    if shutil.which("Rscript"):
        commands["glmnet"] = ["Rscript", "-e", GLMNET]
    for name, X in path_inputs(rng) if commands else ():
        y = labels(rng, X[:, :: X.shape[1] // 30] if name != "sparse" else X[:, :300])
        strengths = fastlogit.fit_path(X, y, strengths=2, standardize=False).strengths
        strengths = np.geomspace(*strengths, 100)
        yield Comparison(
            f"100-point lasso path, {name} {X.shape[0]:,} × {X.shape[1]:,}",
            partial(fastlogit.fit_path, X, y, strengths=strengths, standardize=False),
            {k: partial(run_outside, command, X, y, strengths) for k, command in commands.items()},
            partial(compare_objectives, X, y),
        )

    X = rng.standard_normal((200_000, 50)) + rng.standard_normal((200_000, 1))
    y, options = labels(rng, X), {"Cs": 10, "cv": 5, "scoring": "neg_log_loss"}
    yield Comparison(
        "`LogisticRegressionCV`, 10 × 5 fits of 200,000 × 50",
        lambda: fastlogit.LogisticRegressionCV(**options).fit(X, y),
        {
            f"scikit-learn {solver}": partial(
                linear_model.LogisticRegressionCV(**options, solver=solver).fit, X, y
            )
            for solver in ("lbfgs", "newton-cholesky", "newton-cg")
        },
        lambda ours, theirs: f"scores within {abs(ours.scores_[1] - theirs.scores_[1]).max():.0e}",
    )
