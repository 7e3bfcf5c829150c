"""A fit on two worker processes, beside dask-glm's solvers at the same accuracy."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask_glm import algorithms
from distributed import Client, LocalCluster, wait

import fastlogit

from . import Comparison, cheapest

# Each solver's settings, from the cheapest. Its first-order solvers and ADMM need far more rounds.
LADDERS = {
    "newton": [{"tol": 0, "max_iter": n} for n in range(2, 10)],
    "lbfgs": [{"tol": 0, "max_iter": n} for n in (4, 5, 6, 7, 8, 10, 12, 15, 20, 30, 50)],
}


def comparisons(rows: int = 1_000_000, columns: int = 50) -> Iterator[Comparison]:
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        rng, chunk = da.random.default_rng(0), rows // 4
        X = rng.standard_normal((rows, columns), chunks=(chunk, columns))
        y = rng.logistic(size=rows, chunks=chunk) < X @ np.linspace(-0.4, 0.4, columns) - 1
        with_ones = da.hstack([X, da.ones((rows, 1), chunks=chunk)]).rechunk({1: -1})
        X, with_ones, y = client.persist([X, with_ones, y.astype(float)])
        wait([X, with_ones, y])
        local = X.compute(), y.compute()
        best, promise = fastlogit.fit(*local, tol=1e-13).objective, min(1e-6, 0.01 / rows)

        def error(beta: np.ndarray) -> float:
            return (fastlogit.nll(*local, beta[:-1], beta[-1]) / best - 1) / promise

        def check(model: fastlogit.Model, beta: np.ndarray) -> str:
            assert error(np.append(model.coef, model.intercept)) <= 1
            return f"stopped as soon as accurate; ours took {model.n_passes} rounds"

        def solve(name: str, **settings: Any) -> np.ndarray:
            return np.asarray(getattr(algorithms, name)(with_ones, y, **settings))

        runs = {
            f"dask-glm {name}": [partial(solve, name, **settings) for settings in ladder]
            for name, ladder in LADDERS.items()
        }
        rivals = cheapest(runs, error)
        ours = partial(fastlogit.dask.fit, X, y)
        yield Comparison(f"Dask fit, {rows:,} × {columns}, two workers", ours, rivals, check)
