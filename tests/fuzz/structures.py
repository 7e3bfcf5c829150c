"""Gives a case what only its own model has: groups, absorbed factors or candidates."""

from math import comb

import numpy as np
from scipy.special import expit

from .case import Candidates, as_dense, or_ones
from .cases import between, choose

MOST_RIVALS = 130  # The oracle lists every arrangement of a group's outcomes.
SAFE_SIZE = 8  # No group of this size has more.
GROUPINGS = {"pairs": 3, "one success": 3, "one failure": 1, "several successes": 4}
CANDIDATE_STORAGES = {"float64": 3, "float32": 1, "int8": 4, "marked": 1, "CSC": 1, "blocks": 1}
LARGE_STUDY = 5200, 20  # Beyond 100,000 covariate cells, a scan does not polish.


def add_strata(rng, case):
    kind, labels = choose(rng, GROUPINGS), case.counts[0].argmax(axis=1)
    if kind == "pairs":
        sizes = np.full(case.n, 2)
    else:
        sizes = rng.integers(1, choose(rng, {4: 3, 8: 3, 40: 1}) + 1, case.n)
    strata = np.arange(case.n).repeat(sizes)[: case.n]
    strata[:2] = 0
    if rng.random() < 0.5:
        strata = rng.permutation(strata)
    for group in np.unique(strata):
        rows = np.flatnonzero(strata == group)
        if kind != "several successes" and rng.random() < 0.9:
            _leave_one(rng, labels, rows, int(kind != "one failure"))
        if comb(len(rows), int(labels[rows].sum())) > MOST_RIVALS:
            strata[rows] = strata.max() + 1 + np.arange(len(rows)) // SAFE_SIZE
    firsts, strata = np.unique(strata, return_index=True, return_inverse=True)[1:]
    if case.weights is not None:
        case.weights = case.weights[firsts][strata]

    # One group at least tells something.
    rows = np.flatnonzero(strata == np.bincount(strata).argmax())
    if np.ptp(labels[rows]) == 0:
        labels[rows[0]] = 1 - labels[rows[0]]
    if case.weights is not None and not case.weights[rows[0]]:
        case.weights[rows] = 1
    case.counts, case.strata = np.eye(2)[labels][None], strata
    case.remarks.append(kind)
    if rng.random() < 0.15:
        _overwrite_a_column(rng, case, strata % 7)
        case.remarks.append("a column constant within groups")


def _leave_one(rng, labels, rows, label):
    """Just one of these rows gets the label, and if possible one that had it."""
    own = rows[labels[rows] == label]
    chosen = rng.choice(own if len(own) else rows)
    labels[rows] = 1 - label
    labels[chosen] = label


def _overwrite_a_column(rng, case, values):
    if isinstance(case.numeric, np.ndarray):
        case.numeric[:, rng.integers(case.numeric.shape[1])] = values


def add_factors(rng, case):
    for _ in range(choose(rng, {1: 4, 2: 4, 3: 2})):
        n_levels = int(np.clip(case.n / between(rng, 3, 60), 2, 60))
        chances = np.arange(1.0, n_levels + 1) ** -rng.choice([0, 1.3])
        codes = rng.choice(n_levels, case.n, p=chances / chances.sum())
        if case.factors:
            codes = _related(rng, codes, case.factors[0])
        case.factors.append(codes)
    case.remarks.append(f"levels {[len(np.unique(codes)) for codes in case.factors]}")
    if rng.random() < 0.3:
        rows = np.flatnonzero(case.factors[-1] == case.factors[-1][rng.integers(case.n)])
        rows = rows[case.counts[0, rows, rng.integers(2)] == 0]
        case.factors[-1][rows] = case.factors[-1].max() + 1
        case.remarks.append("a level that never varies")
    if rng.random() < 0.15:
        _overwrite_a_column(rng, case, sum(codes % 5 for codes in case.factors))
        case.remarks.append("a column that the levels explain")


def _related(rng, codes, first):
    """A later factor's codes, as they stand to those of the first."""
    kind = choose(rng, {"crossed": 5, "nested": 1, "two components": 2, "chained": 2})
    if kind == "nested":
        return first // 3
    if kind == "two components":
        return codes // 2 * 2 + first % 2
    return first + codes % 2 if kind == "chained" else codes


def add_candidates(rng, case):
    is_large = rng.random() < 0.05
    if is_large:
        enlarge(rng, case)
    if case.weights is not None:
        case.weights = np.ceil(case.weights)
    storage = choose(rng, CANDIDATE_STORAGES)
    kinds = {"common": 5, "rare": 3, "strong": 2, "only in cases": 1, "constant": 0.5}
    if storage not in ("int8", "marked"):
        kinds |= {"dosage": 2, "measurement": 1, "covariate": 0.5}
    picked = [choose(rng, kinds) for _ in range(rng.integers(1, 3))]
    values = np.column_stack([_candidate(rng, case, kind) for kind in picked]).astype(float)
    if storage == "float32":
        values = values.astype(np.float32).astype(float)
    if rng.random() < 0.4:
        values[rng.random(values.shape) < between(rng, 0.005, 0.3)] = np.nan
        picked.append("missing calls")
    case.candidates = Candidates(values, storage)
    if not is_large and rng.random() < 0.15:
        case.counts = np.concatenate([case.counts, rng.permutation(case.counts, axis=1)])
        picked.append("two outcomes")
    test = choose(rng, {"wald": 2, "lr": 2, "score": 2})
    firth = choose(rng, {"fallback": 3, False: 3, True: 2 * (test != "score")})
    case.options = {"test": test, "firth": firth}
    case.remarks += [f"candidates as {storage}", *picked]


def enlarge(rng, case):
    """Puts a large study with plain covariates in the place of the data."""
    n, p = LARGE_STUDY
    case.numeric, case.categories, case.storage = rng.normal(size=(n, p)), [], "C"
    labels = rng.random(n) < expit(case.numeric[:, 0] - rng.uniform(0, 3))
    case.counts, case.weights, case.offset = np.eye(2)[1 * labels][None], None, None
    case.remarks = ["large"]


def _candidate(rng, case, kind):
    n, is_case = case.n, case.counts[0, :, 1]
    match kind:
        case "common":
            return rng.binomial(2, rng.uniform(0.05, 0.95), n)
        case "rare":
            return rng.permutation(n) < between(rng, 1, 1 + n / 30)
        case "strong":
            return rng.binomial(2, between(rng, 0.005, 0.15) * (1 + 4 * is_case))
        case "only in cases":
            chances = is_case * (or_ones(case.weights, n) > 0)
            return np.isin(np.arange(n), rng.choice(n, 3, p=chances / chances.sum()))
        case "constant":
            return np.full(n, rng.integers(3))
        case "dosage":
            return (rng.binomial(2, 0.2, n) + rng.normal(0, 0.1, n)).clip(0, 2)
        case "measurement":
            return between(rng, 1e-3, 1e3) * rng.lognormal(0.3 * is_case, 1.5)
    return 2 * as_dense(case.numeric)[:, 0]
