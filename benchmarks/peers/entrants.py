"""Each library as `fit(problem, tol) -> (coef, intercept)`, on the same objective and all cores."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import scipy.sparse as sp
from threadpoolctl import ThreadpoolController

from benchmarks.machine import CORES
from benchmarks.peers.workloads import Problem

Fit = Callable[[Problem, float], tuple[Any, Any]]


def fastlogit(problem: Problem, tol: float) -> tuple[Any, Any]:
    """Default settings only: `tol` is ignored."""
    estimator = import_module("fastlogit").LogisticRegression
    model = estimator(C=problem.C, l1_ratio=problem.l1_ratio).fit(problem.X, problem.y)
    return model.coef_, model.intercept_


def sklearn_like(module: str, solver: str, problem: Problem, tol: float) -> tuple[Any, Any]:
    # LIBLINEAR penalises the intercept; a large scaling makes that negligible.
    extra = {"intercept_scaling": 10.0} if solver == "liblinear" else {}
    model = import_module(f"{module}.linear_model").LogisticRegression(
        C=problem.C, l1_ratio=problem.l1_ratio, solver=solver, tol=tol, max_iter=10_000, **extra
    )
    model.fit(problem.X, problem.y)
    return model.coef_, model.intercept_


@cache
def _scipy_blas() -> Any:
    import_module("scipy.optimize")
    pools = ThreadpoolController()
    paths = [pool["filepath"] for pool in pools.info()]
    return pools.select(filepath=[path for path in paths if "scipy.libs" in path])


def sklearn(solver: str, problem: Problem, tol: float) -> tuple[Any, Any]:
    """NumPy's and SciPy's BLAS pools fight for the cores; L-BFGS is faster with SciPy's off."""
    with _scipy_blas().limit(limits=1 if solver == "lbfgs" else None):
        return sklearn_like("sklearn", solver, problem, tol)


def glum(problem: Problem, tol: float) -> tuple[Any, Any]:
    model = import_module("glum").GeneralizedLinearRegressor(
        family="binomial",
        alpha=1 / (problem.C * len(problem.y)),
        l1_ratio=problem.l1_ratio,
        gradient_tol=tol,
    )
    model.fit(problem.X, problem.y)
    return model.coef_, model.intercept_


def skglm(problem: Problem, tol: float) -> tuple[Any, Any]:
    model = import_module("skglm").SparseLogisticRegression(
        alpha=1 / (problem.C * len(problem.y)), l1_ratio=problem.l1_ratio, tol=tol, max_iter=200
    )
    model.fit(problem.X, problem.y)
    return model.coef_, model.intercept_


def liblinear(solver: int, problem: Problem, tol: float) -> tuple[Any, Any]:
    """Multi-core LIBLINEAR; -R leaves the intercept unpenalised."""
    train = import_module("liblinear.liblinearutil").train
    options = f"-q -s {solver} -c {problem.C} -e {tol} -B 1 -R -m {CORES}"
    model = train(problem.y, sp.csr_matrix(problem.X, dtype=np.float64), options)
    size = problem.X.shape[1] + 1
    w = np.ctypeslib.as_array(model.w, (size,)) * (1 if model.get_labels()[0] == 1 else -1)
    return w[:-1], w[-1]


def snapml(problem: Problem, tol: float) -> tuple[Any, Any]:
    model = import_module("snapml").LogisticRegression(
        regularizer=1 / problem.C,
        penalty="l1" if problem.l1_ratio else "l2",
        dual=not problem.l1_ratio,
        fit_intercept=True,
        tol=tol,
        max_iter=10_000,
        n_jobs=CORES,
    )
    model.fit(problem.X, problem.y)
    return model.coef_, model.intercept_


def cyanure(problem: Problem, tol: float) -> tuple[Any, Any]:
    strength = 1 / (problem.C * len(problem.y))
    model = import_module("cyanure.estimators").LogisticRegression(
        penalty="l1" if problem.l1_ratio else "l2", lambda_1=strength, tol=tol, max_iter=10_000
    )
    model.fit(problem.X, problem.y)
    return np.asarray(model.coef_).T, model.intercept_


# Each name starts with the package that it needs.
ENTRANTS: dict[str, Fit] = {
    "fastlogit": fastlogit,
    **{
        f"sklearn-{solver}": partial(sklearn, solver)
        for solver in ("newton-cholesky", "lbfgs", "newton-cg", "liblinear", "saga")
    },
    "sklearnex-lbfgs": partial(sklearn_like, "sklearnex", "lbfgs"),
    "sklearnex-newton-cg": partial(sklearn_like, "sklearnex", "newton-cg"),
    "glum": glum,
    "skglm": skglm,
    "liblinear-l2": partial(liblinear, 0),
    "liblinear-l1": partial(liblinear, 6),
    "snapml": snapml,
    "cyanure": cyanure,
}


def rivals(problem: Problem) -> list[str]:
    """The installed peers that suit a problem, the likely winners first."""
    return [name for name in _eligible(problem) if find_spec(name.partition("-")[0])]


def _eligible(problem: Problem) -> list[str]:
    """The peers that solve this objective and whose memory use is sane for its size."""
    binary = problem.n_classes == 2
    unknowns = problem.X.shape[1] * (1 if binary else problem.n_classes)
    if problem.l1_ratio == 0:
        names = ["sklearn-newton-cholesky"] * (unknowns <= 5_000)
        names += ["sklearn-lbfgs", "sklearn-newton-cg", "sklearnex-lbfgs", "sklearnex-newton-cg"]
        names[1:1] = ["glum"] * (binary and unknowns <= 5_000)
        names += ["liblinear-l2", "sklearn-liblinear", "snapml"] * binary
        return [*names, "cyanure"]
    names = ["skglm"] * binary + ["glum"] * (binary and unknowns <= 20_000)
    if problem.l1_ratio == 1:
        names += ["liblinear-l1", "sklearn-liblinear", "snapml"] * binary + ["cyanure"]
    return [*names, "sklearn-saga"]
