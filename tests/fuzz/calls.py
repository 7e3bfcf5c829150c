"""Puts a case to the package, in its storage and through its entry point."""

import warnings
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import sparse

import fastlogit

from .cases import level_name


def prepare(case):
    """The case's call, as a `functools.partial`."""
    rng = np.random.default_rng([case.seed, case.index, 1])
    X, y, per_row = _data(case, slice(None))
    options = dict(case.options)
    if case.entry == "estimator":
        return partial(_estimator(case, rng, X, y).fit, X, y, per_row.get("weights"))
    if case.start:
        options["start"] = _start(case, rng, X, y, per_row)
    n = case.counts.shape[1]
    match case.entry:
        case "stream":
            cuts = np.sort(np.r_[0, rng.integers(n, size=rng.integers(5)), n])
            batches = [_data(case, slice(*ends)) for ends in pairwise(cuts)]
            return partial(fastlogit.fit_stream, batches.__iter__, **options)
        case "dask":
            import dask.array as da

            chunks = -(-n // int(rng.integers(1, 4)))
            X, y = da.from_array(X, (chunks, -1)), da.from_array(y, chunks)
            return partial(_fit_dask, X, y, **per_row, **options)
        case "many stacked":
            n_models = case.groups.max() + 1
            X, y = X.reshape(n_models, -1, X.shape[1]), y.reshape(n_models, -1)
            per_row = {k: v.reshape(*y.shape, *v.shape[1:]) for k, v in per_row.items()}
        case "many groups":
            options["groups"] = case.groups
        case "cv":
            options["folds"] = 3
    functions = {"fit": fastlogit.fit, "path": fastlogit.fit_path, "cv": fastlogit.fit_cv}
    return partial(functions.get(case.entry, fastlogit.fit_many), X, y, **per_row, **options)


def models_and_problems(case, result):
    """Each `Model` in what the call returned, with the problem that it should solve."""
    if case.entry == "path":
        models, problems = result, case.problems(result.strengths)
    elif case.entry == "cv":
        models, problems = [result.model], case.problems([result.strength])
    elif case.entry == "estimator":
        models, problems = [result.model_], case.problems()
    elif case.entry.startswith("many"):
        problems = case.problems()
        models = map(_as_it_predicts, result, problems)
    else:
        models, problems = [result], case.problems()
    return list(zip(models, problems, strict=True))


def _as_it_predicts(model, problem):
    """With the values behind the coefficients that its rows do not identify, which are NaN.

    A level that it never saw predicts as zero, but was fitted as near zero as its bounds allow.
    """
    coef, intercept = model._working_terms()
    nearest = np.clip(0, problem.lower, problem.upper)[1:, -len(coef) :].T
    coef = np.where(np.isnan(model.coef) & (coef == 0), nearest, coef)
    return replace(model, coef=coef, intercept=intercept)


def _data(case, rows):
    """(X, y, per-row options)"""
    counts = case.counts[:, rows]
    weights = None if case.weights is None else case.weights[..., rows]
    if case.response == "labels":
        y = counts.argmax(axis=2) if case.entry == "many labels" else counts[0].argmax(axis=1)
    elif case.response == "counts":
        y = fastlogit.Counts(counts[0])
    else:
        trials = counts[0].sum(axis=1)
        y, weights = counts[0, :, 1] / trials, trials if weights is None else weights * trials
    per_row = {"weights": weights, "offset": None if case.offset is None else case.offset[rows]}
    X = _stored(case.storage, case.numeric[rows], [codes[rows] for codes in case.categories])
    return X, y, {name: value for name, value in per_row.items() if value is not None}


def _stored(storage, numeric, categories):
    if storage in ("CSR", "CSC"):
        return sparse.csr_array(numeric, copy=True).asformat(storage.lower())
    if storage not in ("pandas", "polars"):
        dtype = {"float32": np.float32, "integer": np.int64}.get(storage, float)
        return np.array(numeric, dtype, order="F" if storage == "Fortran" else "C")
    levels = [np.array([level_name(code) for code in codes], str) for codes in categories]
    columns = {f"x{j}": values.copy() for j, values in enumerate([*numeric.T, *levels])}
    if storage == "polars":
        import polars

        return polars.DataFrame(columns)
    import pandas

    return pandas.DataFrame(columns).astype({list(columns)[-1]: "category"})


def _start(case, rng, X, y, per_row):
    """A good start is the answer for a slightly stronger penalty. A bad one ignores the units."""
    if case.start == "bad":
        n_classes = case.counts.shape[2]
        shape = 1 if n_classes == 2 else n_classes, len(case.problems()[0].names)
        size = rng.choice([0.1, 1, 30])
        return rng.normal(0, size, shape), rng.normal(0, size, shape[0])
    factor = 1 + 10 ** rng.uniform(-3, 0)
    stronger = {name: factor * case.options[name] for name in ("l1", "l2") if name in case.options}
    with warnings.catch_warnings(action="ignore"):
        return fastlogit.fit(X, y, **per_row, **case.options | stronger | {"solver": "auto"})


def _estimator(case, rng, X, y):
    l1, l2 = case.options.get("l1", 0), case.options.get("l2", 0)
    C, ratio = (1 / (l1 + l2), l1 / (l1 + l2)) if l1 + l2 else (np.inf, 0)
    estimator = fastlogit.LogisticRegression(
        C=C, l1_ratio=ratio, fit_intercept=case.options.get("intercept", True)
    )
    if case.start:
        labels = y if case.start == "good" else rng.permutation(y)
        with warnings.catch_warnings(action="ignore"):
            estimator.set_params(C=C / 1.1, warm_start=True).fit(X, labels)
    return estimator.set_params(C=C)


def _fit_dask(X, y, **options):
    import dask

    from fastlogit.dask import fit

    with dask.config.set(scheduler="synchronous"):
        return fit(X, y, **options)
