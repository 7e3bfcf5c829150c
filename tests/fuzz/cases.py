"""Draws what the cases of all the models share: columns, labels, troubles and a penalty."""

import numpy as np
from scipy import sparse
from scipy.special import expit

from . import troubles as unkind
from .case import Case, or_ones
from .recipes import ARRAYS, RECIPES

BOUNDS = {None: 16, "one-sided": 2, "box": 1, "excluding zero": 1, "per column": 1}
MOST_UNPENALISED = 100  # Numeric coefficients. More make the oracle's linear programs slow.


def make_case(seed, index, small=False, model="logit"):
    """`small` leaves out the largest shapes. `mixture.draw_case` completes the other models."""
    rng, recipe = np.random.default_rng([seed, index]), RECIPES[model]
    entry = choose(rng, recipe.entries)
    storage = choose(rng, ARRAYS if entry in ("many stacked", "dask") else recipe.storages)
    n_classes = choose(rng, recipe.classes)
    n_models = int(rng.integers(2, 5)) if entry.startswith("many") else 1
    n_groups = n_models if entry in ("many stacked", "many groups") else 1
    everything = recipe.troubles
    chances = {trouble: 1 if trouble in unkind.SEPARATIONS else 2 for trouble in everything}
    picked = {choose(rng, chances) for _ in range(choose(rng, {0: 1, 1: 4, 2: 4, 3: 3}))}
    troubles = [trouble for trouble in everything if trouble in picked]

    n, p = _shape(rng, entry, storage, small)
    if recipe.largest:
        n, p = min(n, recipe.largest[0]), min(p, recipe.largest[1])
    n = n_groups * max(n // n_groups, 2 * n_classes, 12 * (entry == "cv"))
    n_scores = n_classes - 1 if model == "logit" else 1
    penalty = _penalty_kind(rng, recipe, entry, troubles, p * n_scores)
    draft = _draft(rng, n, p, n_classes, storage, penalty, recipe.most_levels // (n_classes - 1))
    for trouble in troubles:
        if trouble in unkind.BEFORE_LABELS:
            trouble(rng, draft)
    if model == "ordinal":
        draft.scores = _ordered_scores(rng, draft.scores)
    response = _draw_response(rng, draft, recipe, entry, n_models if entry == "many labels" else 1)
    for trouble in troubles:
        if trouble not in unkind.BEFORE_LABELS:
            trouble(rng, draft)

    groups = np.arange(n) // (n // n_groups) if n_groups > 1 else None
    if entry == "many groups" and rng.random() < 0.7:
        groups = rng.permutation(groups)
    if entry == "many weights":
        draft.weights = rng.poisson(1, (n_models, n)) * or_ones(draft.weights, n)
    include_every_class(draft, groups)
    numeric, categories = _finish_columns(rng, draft, storage)
    n_columns = numeric.shape[1] + len(categories)
    options = _penalty(rng, penalty, draft, n_columns, len(categories))
    if entry in ("path", "cv"):
        is_clear = not {unkind.huge_means, unkind.huge_weights} & picked  # Deviations keep digits.
        options = _as_path(rng, options, is_clear and n * p <= 500_000)
    offset, start = None, choose(rng, {None: 8, "good": 1, "bad": 1})
    if entry not in ("fit", "stream", "estimator", "dask"):
        start = None
    if rng.random() < 0.12 and recipe.takes_no_intercept:
        options["intercept"] = False
    if entry != "estimator":
        if recipe.takes_solver:
            options |= _model_options(rng, options, troubles, n_columns, n_scores + 1)
        if rng.random() < 0.12:
            offset = rng.normal(rng.choice([0, -3]), rng.choice([0.5, 3]), (n, n_classes))
            offset = offset[:, 0] if n_scores == 1 else offset

    return Case(
        seed=seed,
        index=index,
        model=model,
        entry=entry,
        storage=storage,
        numeric=numeric,
        categories=categories,
        response=response,
        counts=draft.counts,
        weights=draft.weights,
        offset=offset,
        groups=groups,
        options=options,
        start=start,
        remarks=[each.__name__.replace("_", " ") for each in troubles],
    )


def choose(rng, chances):
    odds = np.array(list(chances.values()), float)
    return list(chances)[rng.choice(len(odds), p=odds / odds.sum())]


def between(rng, low, high):
    """Uniform on a log scale."""
    return float(low * (high / low) ** rng.random())


def _shape(rng, entry, storage, small):
    large = 0 if small else 10 if entry in ("fit", "estimator", "stream") else 3
    size = choose(rng, {"tiny": 15, "small": 55, "medium": 8 if small else 20, "large": large})
    if size == "tiny":
        return int(between(rng, 4, 40)), int(between(rng, 1, 12))
    if size == "small":
        return int(between(rng, 40, 800)), int(between(rng, 2, 30))
    if storage in ("CSR", "CSC") and rng.random() < 0.75:
        low, high = (100, 1000) if size == "medium" else (1000, 5000)
        return int(between(rng, low, high)), int(between(rng, low, high))
    entries = between(rng, 1e4, 6e4) if size == "medium" else between(rng, 1e5, 5e5)
    n = between(rng, max(entries / (5000 if storage in ARRAYS else 500), 20), 5000)
    return int(n), int(entries / n)


def _penalty_kind(rng, recipe, entry, troubles, n_coefficients):
    chances = dict(recipe.penalties)
    if len(chances) == 1:
        return choose(rng, chances)
    if {*unkind.SEPARATIONS, *unkind.ORDINAL_SEPARATIONS, unkind.aliasing} & set(troubles):
        chances |= {"none": 25, "per column": 10}
    if n_coefficients > MOST_UNPENALISED or entry in ("path", "cv"):
        del chances["none"]
    if entry == "estimator":
        del chances["per column"]
    return choose(rng, chances)


def _draft(rng, n, p, n_classes, storage, penalty, most_levels):
    n_dense = int(rng.integers(1, 7)) if storage in ("CSR", "CSC") and p > 30 else p
    if n * p <= 60_000 and rng.random() < 0.2:
        n_dense = p
    dense, words = rng.normal(size=(n, n_dense)), _words(rng, n, p - n_dense)
    effects = rng.normal(size=(p, n_classes)) * (rng.random((p, 1)) < between(rng, 2 / p, 1))
    scores = dense @ effects[:n_dense] + words @ effects[n_dense:]
    scores *= between(rng, 0.3, 3) / (scores.std() or 1)
    scores += rng.normal(0, 0.7, n_classes)
    has_rank_check = penalty in ("none", "per column")
    digits = 3.5 if storage == "float32" else 4.5 if has_rank_check else 5.5
    draft = unkind.Draft(dense, words, scores, digits, most_levels)
    if storage in ("pandas", "polars"):
        for _ in range(rng.integers(1, 3)):
            draft.add_category(rng, rng.integers(2, 7), 0.5)
    return draft


def _words(rng, n, p):
    """Sparse columns whose frequencies follow Zipf's law."""
    if not p:
        return sparse.csr_array((n, 0))
    chances = np.arange(1.0, p + 1) ** -rng.choice([0, 1])
    size = int(n * between(rng, 2, 20))
    places = rng.integers(n, size=size), rng.choice(p, size, p=chances / chances.sum())
    return sparse.csr_array((rng.random(size) + 0.1, places), shape=(n, p))


def _ordered_scores(rng, scores):
    """Log-probabilities under proportional odds. The signal is the second score less the first."""
    signal = scores[:, 1] - scores[:, 0]
    shares = np.sort(rng.uniform(0.02, 0.98, scores.shape[1] - 1))
    thresholds = np.quantile(signal + rng.logistic(size=len(signal)), shares)
    below = expit(thresholds - signal[:, None])
    return np.log(np.diff(below, prepend=0, append=1).clip(min=1e-12))


def _draw_response(rng, draft, recipe, entry, n_vectors):
    n, n_classes = draft.scores.shape
    response = choose(rng, {"labels": 10, "counts": 1, "proportions": n_classes == 2})
    if entry in ("estimator", "dask", "many stacked", "many labels") or not recipe.takes_counts:
        response = "labels"
    odds = np.exp(draft.scores - draft.scores.max(axis=1, keepdims=True))
    trials = 1 if response == "labels" else rng.integers(1, 9, n)
    chances = odds / odds.sum(axis=1, keepdims=True)
    draft.counts = rng.multinomial(trials, chances, (n_vectors, n)).astype(float)
    if rng.random() < 0.12:
        draft.weights = (
            rng.uniform(0.2, 3, n) if rng.random() < 0.5 else rng.integers(1, 5, n) * 1.0
        )
    return response


def include_every_class(draft, groups):
    """In every model, by giving weight to rows, and then relabelling rows of the commonest."""
    n_classes = draft.counts.shape[2]
    groups = np.zeros(draft.n, int) if groups is None else groups
    all_weights = np.atleast_2d(or_ones(draft.weights, draft.n))
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        anchors = rows[:: len(rows) // (2 * n_classes)]
        for weights in all_weights:
            if np.count_nonzero(weights[rows]) < 2 * n_classes or len(all_weights) > 1:
                weights[anchors] += weights[anchors] == 0
        rows = rows[all_weights[:, rows].all(axis=0)]
        for counts in draft.counts:
            while not counts[rows].any(axis=0).all():
                labels = counts[rows].argmax(axis=1)
                row = rows[labels == np.bincount(labels).argmax()][0]
                counts[row] = np.eye(n_classes)[counts[rows].any(axis=0).argmin()]


def _finish_columns(rng, draft, storage):
    """(numeric, categories). Only a table keeps categories; the others get indicator columns."""
    if storage in ("pandas", "polars"):
        return draft.dense, draft.categories
    blocks = [sparse.csr_array(draft.dense), draft.sparse]
    for codes in draft.categories:
        levels = sparse.eye_array(codes.max() + 1, format="csr")[codes]
        blocks.append(levels[:, int(rng.random() < 0.8) :])
    X = sparse.hstack(blocks, "csr")
    if storage in ("CSR", "CSC"):
        return X, []
    X = X.toarray()
    if storage == "integer":
        X = np.round(4 * X).clip(-(2.0**52), 2.0**52)
    return X.astype(np.float32).astype(float) if storage == "float32" else X, []


def _penalty(rng, kind, draft, n_columns, n_categories):
    l1, l2 = between(rng, 3e-3, 30), between(rng, 1e-5, 300)
    if kind != "per column":
        kinds = {"l2": {"l2": l2}, "l1": {"l1": l1}, "elastic net": {"l1": l1, "l2": l2}}
        return kinds.get(kind, {})
    factors = 10 ** rng.uniform(-1, 1, n_columns)
    factors[rng.integers(n_columns, size=rng.integers(4))] = 0
    if rng.random() < 0.7:
        factors[draft.suspects] = factors[n_columns - n_categories :] = 0
    if not factors.any():
        factors[0] = 1
    strengths = [{"l2": l2}, {"l1": l1}, {"l1": l1, "l2": l2}][rng.integers(3)]
    return {name: strength * factors for name, strength in strengths.items()}


def _as_path(rng, penalty, may_standardize):
    """The options of a path with this kind of penalty."""
    ratio = rng.uniform(0.05, 0.95) if len(penalty) == 2 else float("l1" in penalty)
    strength, count = sum(penalty.values()), int(choose(rng, {3: 4, 6: 4, 15: 1}))
    options = {"l1_ratio": ratio, "strengths": count}
    if rng.random() < 0.4:
        options["strengths"] = np.max(strength) * rng.permutation(np.geomspace(1, 100, count))
    if np.ndim(strength):
        options["penalty_factors"] = strength / strength.max()
    return options | {"standardize": bool(may_standardize and rng.random() < 0.6)}


def _model_options(rng, penalty, troubles, n_columns, n_classes):
    """Bounds, a reference class and a solver."""
    options = {}
    kind = "one-sided" if unkind.separation_under_bounds in troubles else choose(rng, BOUNDS)
    if kind:
        options["bounds"] = _bounds(rng, kind, n_columns)
    if n_classes > 2 and rng.random() < 0.25:
        options["reference"] = int(rng.integers(n_classes))
    is_smooth = not (kind or "l1" in penalty or penalty.get("l1_ratio"))
    solvers = {"auto": 12, "lbfgs": 3, "newton": 2 * (n_columns * n_classes <= 1500)}
    solver = choose(rng, solvers | {"newton-cg": 2 * is_smooth, "gd": is_smooth})
    return options if solver == "auto" else options | {"solver": solver}


def _bounds(rng, kind, n_columns):
    size = between(rng, 0.02, 2)
    if kind == "per column":
        pairs = [(-np.inf, np.inf), (0, np.inf), (-np.inf, 0), (-size, size), (size / 10, size)]
        return tuple(np.array(pairs)[rng.choice(5, n_columns, p=[0.5, 0.2, 0.1, 0.15, 0.05])].T)
    pairs = {
        "one-sided": [(0.0, None), (None, 0.0), (-size, None)],
        "box": [(-size, size), (0.0, size)],
        "excluding zero": [(size / 10, None), (-size, -size / 10)],
    }[kind]
    return pairs[rng.integers(len(pairs))]
