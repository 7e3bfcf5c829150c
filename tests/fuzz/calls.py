"""Puts a case to the package, in its storage and through its entry point."""

import warnings
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import sparse

import fastlogit

from .case import SPARSE, TABLES, level_name

FITS = {"ordinal": fastlogit.fit_ordinal, "conditional": fastlogit.fit_conditional}
PER_COLUMN = ("l1", "l2", "penalty_factors", "l1_groups")
MISSING_CALL, MARK = -127, -9


def prepare(case):
    """The case's call, as a `functools.partial`."""
    rng = np.random.default_rng([case.seed, case.index, 1])
    X, y, per_row = data(case)
    if case.entry == "estimator":
        return partial(_estimator(case, rng, X, y).fit, X, y, per_row.get("weights"))
    options, fit = _options(case), FITS.get(case.model, fastlogit.fit)
    if case.entry == "scan":
        return partial(_scan, X, y, case.candidates, **per_row, **options)
    if case.start:
        options["start"] = _start(case, rng)
    if case.has_formula:
        X, y = _formula(case), _table(case, {"y": y})
    if case.entry == "fit":
        return partial(fit, X, y, **per_row, **options)

    if case.entry in ("stream", "dask") and case.model == "ordinal":
        options["ordinal"] = True
    if case.entry.startswith("stream"):
        cuts = np.sort(np.r_[0, rng.integers(case.n, size=rng.integers(5)), case.n])
        batches = [data(case.take(slice(*ends))) for ends in pairwise(cuts)]
        fit = fastlogit.fit_stream if case.entry == "stream" else fit
        return partial(fit, batches.__iter__, **options)
    if case.entry.startswith("dask"):
        import dask.array as da

        from fastlogit import dask

        chunks = -(-case.n // int(rng.integers(1, 4)))
        X, y = da.from_array(X, (chunks, -1)), da.from_array(y, chunks)
        fit = dask.fit if case.entry == "dask" else fit
        return partial(_in_one_thread, fit, X, y, **per_row, **options)

    if case.model in FITS:
        options["family"] = case.model
    match case.entry:
        case "many stacked":
            n_models = case.groups.max() + 1
            X, y = X.reshape(n_models, -1, X.shape[1]), y.reshape(n_models, -1)
            per_row = {k: v.reshape(*y.shape, *v.shape[1:]) for k, v in per_row.items()}
        case "many groups":
            options["groups"] = case.groups
        case "cv":
            options["folds"] = 3
    functions = {"path": fastlogit.fit_path, "cv": fastlogit.fit_cv}
    return partial(functions.get(case.entry, fastlogit.fit_many), X, y, **per_row, **options)


def models_and_members(case, result):
    """Each `Model` in what the call returned, with the case of the one fit that it should equal."""
    if case.entry == "path":
        models, members = result, case.members(result.strengths)
    elif case.entry == "cv":
        models, members = [result.model], case.members([result.strength])
    elif case.entry == "estimator":
        models, members = [result.model_], [case]
    else:
        models, members = result if case.is_many else [result], case.members()
    return list(zip(models, members, strict=True))


def as_it_predicts(model, problem):
    """One of many, with the values behind the coefficients that its rows do not identify.

    Those are NaN. A level that it never saw predicts as zero, but was fitted as near zero as its
    bounds allow.
    """
    if np.isfinite(model.coef).all() and np.isfinite(model.intercept).all():
        return model
    coef, intercept = model._working_terms()
    nearest = np.clip(0, problem.lower, problem.upper)[problem.n_leading :, -len(coef) :].T
    coef = np.where(np.isnan(model.coef) & (coef == 0), nearest, coef)
    return replace(model, coef=coef, intercept=intercept)


def data(case):
    """(X, y, per-row options)"""
    counts, weights = case.counts, case.weights
    if case.response == "labels":
        y = counts.argmax(axis=2) if len(counts) > 1 else counts[0].argmax(axis=1)
    elif case.response == "counts":
        y = fastlogit.Counts(counts[0])
    else:
        trials = counts[0].sum(axis=1)
        y, weights = counts[0, :, 1] / trials, trials if weights is None else weights * trials
    per_row = {
        "sampling_weights" if case.is_sampled else "weights": weights,
        "offset": case.offset,
        "clusters": case.clusters,
        "groups": case.strata,
    }
    return stored(case), y, {name: value for name, value in per_row.items() if value is not None}


def stored(case):
    """X"""
    if case.storage in SPARSE:
        return sparse.csr_array(case.numeric, copy=True).asformat(case.storage.lower())
    if case.storage in TABLES:
        return _table(case, {})
    dtype = {"float32": np.float32, "integer": np.int64}.get(case.storage, float)
    return np.array(case.numeric, dtype, order="F" if case.storage == "Fortran" else "C")


def _table(case, others):
    levels = [np.array([level_name(code) for code in codes], str) for codes in case.categories]
    columns = {f"x{j}": values.copy() for j, values in enumerate([*case.numeric.T, *levels])}
    last = {list(columns)[-1]: "category"} if levels else {}
    columns |= dict(zip(_factor_names(case), case.factors, strict=True)) | others
    if case.storage == "polars":
        import polars

        return polars.DataFrame(columns)
    import pandas

    return pandas.DataFrame(columns).astype(last)


def _factor_names(case):
    return [f"f{k}" for k in range(len(case.factors))]


def _formula(case):
    text = "y ~ " + " + ".join(f"x{j}" for j in range(case.n_columns))
    if not case.options.get("intercept", True):
        text += " - 1"
    if case.factors:
        text += " | " + " + ".join(_factor_names(case))
    return text


def _options(case):
    options = dict(case.options)
    if case.has_formula:
        options.pop("intercept", None)
    elif case.factors:
        options["absorb"] = _factor_names(case)
    if case.has_formula or case.factors:
        options |= {name: _by_name(options[name]) for name in PER_COLUMN if name in options}
        if "bounds" in options:
            options["bounds"] = tuple(map(_by_name, options["bounds"]))
    return options


def _by_name(values):
    if not np.ndim(values):
        return values
    return {f"x{j}": value for j, value in enumerate(values.tolist())}


def _start(case, rng):
    """A good start is the answer for a slightly stronger penalty. A bad one ignores the units."""
    if case.start == "bad":
        shape = case.n_classes if case.label == "multinomial" else 1, len(case.features()[1])
        size = rng.choice([0.1, 1, 30])
        return rng.normal(0, size, shape), rng.normal(0, size, shape[0])
    factor = 1 + 10 ** rng.uniform(-3, 0)
    stronger = {name: factor * case.options[name] for name in ("l1", "l2") if name in case.options}
    options = case.options | stronger | {"solver": "auto"}
    with warnings.catch_warnings(action="ignore"):
        return prepare(replace(case, entry="fit", start=None, options=options))()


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


def _in_one_thread(fit, X, y, **options):
    import dask

    with dask.config.set(scheduler="synchronous"):
        return fit(X, y, **options)


def _scan(X, y, candidates, **options):
    values, storage = candidates
    match storage:
        case "int8":
            values = np.nan_to_num(values, nan=MISSING_CALL).astype(np.int8)
        case "marked":
            values = np.nan_to_num(values, nan=MARK).astype(np.int32)
            options["missing_value"] = MARK
        case "float32":
            values = np.asfortranarray(values, np.float32)
        case "CSC":
            values = sparse.csc_array(values)
        case "blocks":
            values = iter(np.hsplit(values, values.shape[1]))
    return fastlogit.scan(X, y, values, **options)
