"""Other ways to reach the model of one fit. Each gives a `Twin`, or None if it does not apply."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .case import SPARSE, TABLES, Case, as_dense, or_ones
from .problem import informative_rows

MOST_COPIES = 5000  # Rows.
MOST_DENSE = 100_000  # Entries.
PER_COLUMN = ("l1", "l2", "l1_groups")


class Twin(NamedTuple):
    case: Case
    places: object = slice(None)  # Where the first case's features are among its own.
    units: object = 1  # Its features, over those of the first case.
    has_same_columns: bool = True  # Or else it may drop other ones as aliased, or as baselines.
    has_same_status: bool = True
    is_identical: bool = False  # To the last bit.


def one_fit(rng, case):
    """For a label, a group or a point of a path, and for an estimator."""
    return Twin(replace(case, entry="fit"))


def two_levels(rng, case):
    if case.n_classes > 2 or case.response != "labels" or "intercept" in case.options:
        return None
    other = {"logit": "ordinal", "ordinal": "logit"}.get(case.model)
    return other and Twin(replace(case, model=other))


def differences(rng, case):
    """Of the rows of each pair."""
    if case.model != "conditional":
        return None
    rows = case.problem().rows
    if len(rows) < 4 or np.bincount(case.strata[rows]).max() > 2:
        return None
    firsts, seconds = (_as_numbers(case).take(own) for own in (rows[::2], rows[1::2]))
    # The order within a pair is free, and this one gives both classes.
    labels = np.arange(firsts.n) % 2
    signs = np.where(labels == firsts.counts[0, :, 1], 1.0, -1.0)
    twin = replace(
        firsts,
        model="logit",
        numeric=sparse.diags_array(signs) @ (firsts.numeric - seconds.numeric),
        counts=np.eye(2)[labels][None],
        offset=None if case.offset is None else signs * (firsts.offset - seconds.offset),
        strata=None,
        options=firsts.options | {"intercept": False},
    )
    return Twin(twin)


def dummies(rng, case):
    """In the place of absorbed factors."""
    if case.model != "absorbed":
        return None
    blocks = [codes[:, None] == np.unique(codes)[1:] for codes in case.factors]
    count, plain = sum(block.shape[1] for block in blocks), _as_numbers(case)
    options = dict(plain.options)
    for name in PER_COLUMN:
        if name in options:
            options[name] = np.r_[np.zeros(count, int), options[name]]
    if "bounds" in options:
        options["bounds"] = tuple(
            np.r_[np.full(count, end), side]
            for side, end in zip(_sides(plain), (-np.inf, np.inf), strict=True)
        )
    numeric = np.hstack([*blocks, plain.numeric])
    twin = replace(plain, model="logit", numeric=numeric, factors=[], options=options)
    counts = case.counts[0] * or_ones(case.weights, case.n)[:, None]
    if case.clusters is not None and not informative_rows(counts, case.factors).all():
        return None  # It would count the clusters of the dropped rows.
    return Twin(twin, slice(count, None), has_same_status=False)


def copies(rng, case):
    """Of rows, in the place of whole weights and counts."""
    counts = case.counts[0] * or_ones(case.weights, case.n)[:, None]
    is_plain = case.weights is None and case.response == "labels"
    if is_plain or not case.has_frequencies or counts.sum() > MOST_COPIES:
        return None
    rows, labels = np.nonzero(counts)
    repeats = counts[rows, labels].astype(int)
    twin = _as_numbers(case).take(rows.repeat(repeats)) if not case.factors else None
    if twin is None:
        if not counts.any(axis=1).all():
            return None  # A level could go with its rows.
        twin = case.take(rows.repeat(repeats))
    twin.counts = np.eye(case.n_classes)[labels.repeat(repeats)][None]
    twin.weights, twin.response = None, "labels"
    if case.strata is not None:
        numbers = np.concatenate([np.arange(count) for count in repeats])
        twin.strata = twin.strata * repeats.max() + numbers
    return Twin(twin)


def shuffled_rows(rng, case):
    return Twin(case.take(rng.permutation(case.n)))


def shuffled_columns(rng, case):
    p = case.numeric.shape[1]
    order = np.r_[rng.permutation(p), p : case.n_columns]
    options = dict(case.options)
    for name in PER_COLUMN:
        if np.ndim(options.get(name)):
            options[name] = options[name][order]
    if "bounds" in options:
        options["bounds"] = tuple(side[order] for side in _sides(case))
    twin = replace(case, numeric=case.numeric[:, order[:p]], options=options)
    places = np.r_[order[:p].argsort(), p : len(case.features()[1])]
    return Twin(twin, places, has_same_columns=False)


def other_baselines(rng, case):
    """The levels are spelt anew, which changes their order."""
    if "bounds" in case.options or not (case.categories or case.factors):
        return None
    categories, factors = (
        [rng.permutation(codes.max() + 1)[codes] for codes in own]
        for own in (case.categories, case.factors)
    )
    twin = replace(case, categories=categories, factors=factors)
    return Twin(twin, slice(case.numeric.shape[1]), has_same_columns=False)


def other_units(rng, case):
    """Powers of two, which round nothing."""
    if case.options.get("standardize"):
        return None
    p, options = case.numeric.shape[1], dict(case.options)
    units = np.ones(len(case.features()[1]) + len(case.categories))
    units[:p] = 2.0 ** rng.integers(-12, 13, p)
    per_column = units[: case.n_columns]
    for name, power in {"l1": 1, "l2": 2}.items():
        if name in options:
            options[name] = options[name] * per_column**power
    if "bounds" in options:
        options["bounds"] = tuple(side / per_column for side in _sides(case))
    numeric = case.numeric @ sparse.diags_array(units[:p])
    twin = replace(case, numeric=numeric, storage=_exact_storage(case), options=options)
    return Twin(twin, units=units[: len(units) - len(case.categories)])


def other_centres(rng, case):
    if "intercept" in case.options or case.storage in SPARSE:
        return None
    sizes = np.median(abs(case.numeric - np.median(case.numeric, axis=0)), axis=0)
    shifts = np.round(sizes * rng.uniform(-30, 30, len(sizes)))
    return Twin(replace(case, numeric=case.numeric + shifts, storage=_exact_storage(case)))


def other_storage(rng, case):
    if case.factors:
        return Twin(replace(case, storage=str(rng.choice(TABLES)), has_formula=False))
    twin = _as_numbers(case)
    if twin.n * twin.n_columns > MOST_DENSE:
        return None
    storage = str(rng.choice(["C", "Fortran", "CSR", "pandas"]))
    return Twin(replace(twin, entry="fit", numeric=as_dense(twin.numeric), storage=storage))


def other_batches(rng, case):
    if case.model in ("conditional", "absorbed"):
        return None
    entry = "fit" if case.entry.startswith("stream") else "stream"
    return Twin(replace(case, entry=entry, has_formula=False))


def other_start(rng, case):
    return Twin(replace(case, start="good" if case.start == "bad" else "bad"))


def other_threads(rng, case):
    """A case has as many as the machine, unless it says otherwise."""
    options = case.options | {"threads": int(rng.choice([1, 3]))}
    return Twin(replace(case, options=options), is_identical=True)


def _exact_storage(case):
    return "C" if case.storage in ("float32", "integer") else case.storage


def _sides(case):
    """The bounds, for each column."""
    return [
        np.broadcast_to(end if side is None else side, case.n_columns)
        for side, end in zip(case.options["bounds"], (-np.inf, np.inf), strict=True)
    ]


def _as_numbers(case):
    """With a numeric column for each feature, and a penalty in its own units."""
    X, _, penalty = case.features()
    options = {name: penalty.get(name, value) for name, value in case.options.items()}
    options.pop("standardize", None)
    storage = "C" if case.storage in TABLES else _exact_storage(case)
    return replace(
        case, numeric=X, categories=[], storage=storage, options=options, has_formula=False
    )


# With their relative chances. Those that few cases allow have more.
TWINS = {
    two_levels: 4,
    differences: 20,
    dummies: 8,
    copies: 12,
    shuffled_rows: 1,
    shuffled_columns: 1,
    other_baselines: 3,
    other_units: 1,
    other_centres: 1,
    other_storage: 1,
    other_batches: 1,
    other_start: 1,
    other_threads: 1,
}
