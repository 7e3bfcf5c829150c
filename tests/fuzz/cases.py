"""Draws a case from (seed, index): its data, its options and its entry point."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from . import troubles as unkind
from .problem import pose

ENTRIES = {
    "fit": 52, "estimator": 8, "path": 10, "cv": 4, "stream": 11, "dask": 2,
    "many stacked": 3, "many groups": 4, "many labels": 4, "many weights": 2,
}  # fmt: skip
ARRAYS = {"C": 5, "Fortran": 2, "float32": 2, "integer": 1}
STORAGES = ARRAYS | {"CSR": 4, "CSC": 1, "pandas": 2, "polars": 1}
PENALTIES = {"none": 4, "l2": 5, "l1": 4, "elastic net": 2, "per column": 3}
BOUNDS = {None: 16, "one-sided": 2, "box": 1, "excluding zero": 1, "per column": 1}
MOST_UNPENALISED = 100  # Numeric coefficients. More make the oracle's linear programs slow.


@dataclass
class Case:
    seed: int
    index: int
    description: str
    entry: str
    storage: str
    numeric: object  # The numeric columns, as a float64 array or CSR, exactly as they are stored.
    categories: list[np.ndarray]  # The codes of a table's other columns, which come last.
    response: str  # "labels", "proportions" or "counts"
    counts: np.ndarray  # (label vectors, rows, classes)
    weights: np.ndarray | None  # (rows,), or (models, rows)
    offset: np.ndarray | None
    groups: np.ndarray | None  # Each row's model, where the models differ in their rows.
    options: dict  # Those of `fit`, or of `fit_path`.
    start: str | None  # "good" or "bad"

    def __str__(self):
        return f"{self.index}: {self.description}"

    def problems(self, strengths=(None,)):
        """What each of the models that the entry point returns should solve."""
        counts = self.counts if self.weights is None else self.counts * self.weights[..., None]
        if self.groups is None:
            members = [(np.arange(counts.shape[1]), each) for each in counts]
        else:
            members = [
                (np.flatnonzero(self.groups == g), counts[0]) for g in np.unique(self.groups)
            ]
        return [self._problem(*member, strength) for member in members for strength in strengths]

    def _problem(self, rows, counts, strength):
        options, (_, p) = self.options, self.numeric.shape
        if strength is None:
            l1, l2 = options.get("l1", 0), options.get("l2", 0)
        else:
            factors, ratio = strength * options.get("penalty_factors", 1), options["l1_ratio"]
            units = np.ones(p + len(self.categories))
            if options["standardize"]:
                units[:p] = _deviations(self.numeric, counts.sum(axis=1))
            l1, l2 = factors * ratio * units, factors * (1 - ratio) * units**2
        l1, l2 = (np.broadcast_to(each, p + len(self.categories)) for each in (l1, l2))
        X, names, sources = self._features(l1 + l2 == 0)
        bounds = [
            side[sources] if np.ndim(side) else side for side in options.get("bounds", (None, None))
        ]
        return pose(
            X[rows], counts[rows], l1=l1[sources], l2=l2[sources], bounds=bounds, names=names,
            intercept=options.get("intercept", True), reference=options.get("reference"),
            offset=None if self.offset is None else self.offset[rows],
        )  # fmt: skip

    def _features(self, is_unpenalised):
        """(their matrix, their names, the column of X behind each)"""
        p = self.numeric.shape[1]
        blocks, names, sources = [self.numeric], [f"x{j}" for j in range(p)], list(range(p))
        has_constant = self.options.get("intercept", True)
        for j, codes in enumerate(self.categories, p):
            levels = np.arange(int(is_unpenalised[j] and has_constant), codes.max() + 1)
            has_constant |= is_unpenalised[j]
            blocks.append(codes[:, None] == levels)
            names += [f"x{j}[{level_name(level)}]" for level in levels]
            sources += [j] * len(levels)
        return np.hstack(blocks) if self.categories else self.numeric, names, sources


def level_name(code):
    return f"L{code:03}"


def _deviations(X, weights):
    X, kept = X.toarray() if sparse.issparse(X) else X, weights > 0
    centred = X - np.average(X, axis=0, weights=weights)
    deviations = np.sqrt(np.average(centred**2, axis=0, weights=weights))
    return np.where(np.ptp(X[kept], axis=0) > 0, deviations, 1)


def make_case(seed, index, small=False):
    """`small` leaves out the largest shapes."""
    rng = np.random.default_rng([seed, index])
    entry = _choose(rng, ENTRIES)
    storage = _choose(rng, ARRAYS if entry in ("many stacked", "dask") else STORAGES)
    n_classes = _choose(rng, {2: 13, 3: 4, 4: 1, 5: 1, 6: 1})
    n_models = int(rng.integers(2, 5)) if entry.startswith("many") else 1
    n_groups = n_models if entry in ("many stacked", "many groups") else 1
    everything = unkind.BEFORE_LABELS + unkind.AFTER_LABELS
    chances = {trouble: 1 if trouble in unkind.SEPARATIONS else 2 for trouble in everything}
    picked = {_choose(rng, chances) for _ in range(_choose(rng, {0: 1, 1: 4, 2: 4, 3: 3}))}
    troubles = [trouble for trouble in everything if trouble in picked]

    n, p = _shape(rng, entry, storage, small)
    n = n_groups * max(n // n_groups, 2 * n_classes, 12 * (entry == "cv"))
    penalty = _penalty_kind(rng, entry, troubles, p * (n_classes - 1))
    draft = _draft(rng, n, p, n_classes, storage, penalty)
    for trouble in troubles:
        if trouble in unkind.BEFORE_LABELS:
            trouble(rng, draft)
    response = _draw_response(rng, draft, entry, n_models if entry == "many labels" else 1)
    for trouble in troubles:
        if trouble in unkind.AFTER_LABELS:
            trouble(rng, draft)

    groups = np.arange(n) // (n // n_groups) if n_groups > 1 else None
    if entry == "many groups" and rng.random() < 0.7:
        groups = rng.permutation(groups)
    if entry == "many weights":
        draft.weights = rng.poisson(1, (n_models, n)) * _or_ones(draft.weights, n)
    _include_every_class(draft, groups)
    numeric, categories = _finish_columns(rng, draft, storage)
    n_columns = numeric.shape[1] + len(categories)
    options = _penalty(rng, penalty, draft, n_columns, len(categories))
    if entry in ("path", "cv"):
        is_clear = not {unkind.huge_means, unkind.huge_weights} & picked  # Deviations keep digits.
        options = _as_path(rng, options, is_clear and n * p <= 500_000)
    offset, start = None, _choose(rng, {None: 8, "good": 1, "bad": 1})
    if entry not in ("fit", "stream", "estimator", "dask"):
        start = None
    if rng.random() < 0.12:
        options["intercept"] = False
    if entry != "estimator":
        options |= _model_options(rng, options, troubles, n_columns, n_classes)
        if rng.random() < 0.12:
            offset = rng.normal(rng.choice([0, -3]), rng.choice([0.5, 3]), (n, n_classes))
            offset = offset[:, 0] if n_classes == 2 else offset

    words = [
        entry, f"{storage} {n}x{n_columns}", f"{n_classes} classes as {response}",
        *(f"{name}={_brief(value)}" for name, value in options.items()),
        *["weights"] * (draft.weights is not None), *["offset"] * (offset is not None),
        *[f"{start} start"] * bool(start), *(each.__name__.replace("_", " ") for each in troubles),
    ]  # fmt: skip
    return Case(
        seed, index, ", ".join(words), entry, storage, numeric, categories, response, draft.counts,
        draft.weights, offset, groups, options, start,
    )  # fmt: skip


def _choose(rng, chances):
    odds = np.array(list(chances.values()), float)
    return list(chances)[rng.choice(len(odds), p=odds / odds.sum())]


def _between(rng, low, high):
    """Uniform on a log scale."""
    return float(low * (high / low) ** rng.random())


def _or_ones(weights, n):
    return np.ones(n) if weights is None else weights


def _brief(value):
    if isinstance(value, tuple):
        return f"({', '.join(map(_brief, value))})"
    if isinstance(value, np.ndarray):
        return f"[{value.min():.2g}..{value.max():.2g}]"
    return f"{value:.2g}" if isinstance(value, float) else str(value)


def _shape(rng, entry, storage, small):
    large = 0 if small else 10 if entry in ("fit", "estimator", "stream") else 3
    size = _choose(rng, {"tiny": 15, "small": 55, "medium": 8 if small else 20, "large": large})
    if size == "tiny":
        return int(_between(rng, 4, 40)), int(_between(rng, 1, 12))
    if size == "small":
        return int(_between(rng, 40, 800)), int(_between(rng, 2, 30))
    if storage in ("CSR", "CSC") and rng.random() < 0.75:
        low, high = (100, 1000) if size == "medium" else (1000, 5000)
        return int(_between(rng, low, high)), int(_between(rng, low, high))
    entries = _between(rng, 1e4, 6e4) if size == "medium" else _between(rng, 1e5, 5e5)
    n = _between(rng, max(entries / (5000 if storage in ARRAYS else 500), 20), 5000)
    return int(n), int(entries / n)


def _penalty_kind(rng, entry, troubles, n_coefficients):
    chances = dict(PENALTIES)
    if {*unkind.SEPARATIONS, unkind.aliasing} & set(troubles):
        chances |= {"none": 25, "per column": 10}
    if n_coefficients > MOST_UNPENALISED or entry in ("path", "cv"):
        del chances["none"]
    if entry == "estimator":
        del chances["per column"]
    return _choose(rng, chances)


def _draft(rng, n, p, n_classes, storage, penalty):
    n_dense = int(rng.integers(1, 7)) if storage in ("CSR", "CSC") and p > 30 else p
    if n * p <= 60_000 and rng.random() < 0.2:
        n_dense = p
    dense, words = rng.normal(size=(n, n_dense)), _words(rng, n, p - n_dense)
    effects = rng.normal(size=(p, n_classes)) * (rng.random((p, 1)) < _between(rng, 2 / p, 1))
    scores = dense @ effects[:n_dense] + words @ effects[n_dense:]
    scores *= _between(rng, 0.3, 3) / (scores.std() or 1)
    scores += rng.normal(0, 0.7, n_classes)
    has_rank_check = penalty in ("none", "per column")
    digits = 3.5 if storage == "float32" else 4.5 if has_rank_check else 5.5
    draft = unkind.Draft(dense, words, scores, digits, most_levels=300 // (n_classes - 1))
    if storage in ("pandas", "polars"):
        for _ in range(rng.integers(1, 3)):
            draft.add_category(rng, rng.integers(2, 7), 0.5)
    return draft


def _words(rng, n, p):
    """Sparse columns whose frequencies follow Zipf's law."""
    if not p:
        return sparse.csr_array((n, 0))
    chances = np.arange(1.0, p + 1) ** -rng.choice([0, 1])
    size = int(n * _between(rng, 2, 20))
    places = rng.integers(n, size=size), rng.choice(p, size, p=chances / chances.sum())
    return sparse.csr_array((rng.random(size) + 0.1, places), shape=(n, p))


def _draw_response(rng, draft, entry, n_vectors):
    n, n_classes = draft.scores.shape
    response = _choose(rng, {"labels": 10, "counts": 1, "proportions": n_classes == 2})
    if entry in ("estimator", "dask", "many stacked", "many labels"):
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


def _include_every_class(draft, groups):
    """In every model, by giving weight to rows, and then relabelling rows of the commonest."""
    n_classes = draft.counts.shape[2]
    groups = np.zeros(draft.n, int) if groups is None else groups
    all_weights = np.atleast_2d(_or_ones(draft.weights, draft.n))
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
    l1, l2 = _between(rng, 3e-3, 30), _between(rng, 1e-5, 300)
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
    strength, count = sum(penalty.values()), int(_choose(rng, {3: 4, 6: 4, 15: 1}))
    options = {"l1_ratio": ratio, "strengths": count}
    if rng.random() < 0.4:
        options["strengths"] = np.max(strength) * rng.permutation(np.geomspace(1, 100, count))
    if np.ndim(strength):
        options["penalty_factors"] = strength / strength.max()
    return options | {"standardize": bool(may_standardize and rng.random() < 0.6)}


def _model_options(rng, penalty, troubles, n_columns, n_classes):
    """Bounds, a reference class and a solver."""
    options = {}
    kind = "one-sided" if unkind.separation_under_bounds in troubles else _choose(rng, BOUNDS)
    if kind:
        options["bounds"] = _bounds(rng, kind, n_columns)
    if n_classes > 2 and rng.random() < 0.25:
        options["reference"] = int(rng.integers(n_classes))
    is_smooth = not (kind or "l1" in penalty or penalty.get("l1_ratio"))
    solvers = {"auto": 12, "lbfgs": 3, "newton": 2 * (n_columns * n_classes <= 1500)}
    solver = _choose(rng, solvers | {"newton-cg": 2 * is_smooth, "gd": is_smooth})
    return options if solver == "auto" else options | {"solver": solver}


def _bounds(rng, kind, n_columns):
    size = _between(rng, 0.02, 2)
    if kind == "per column":
        pairs = [(-np.inf, np.inf), (0, np.inf), (-np.inf, 0), (-size, size), (size / 10, size)]
        return tuple(np.array(pairs)[rng.choice(5, n_columns, p=[0.5, 0.2, 0.1, 0.15, 0.05])].T)
    pairs = {
        "one-sided": [(0.0, None), (None, 0.0), (-size, None)],
        "box": [(-size, size), (0.0, size)],
        "excluding zero": [(size / 10, None), (-size, -size / 10)],
    }[kind]
    return pairs[rng.integers(len(pairs))]
