"""Draws a case of any model from (seed, index), and the twists that all the models share."""

import numpy as np
from scipy import sparse

from .case import TABLES, as_dense, or_ones
from .cases import between, choose, make_case
from .problem import informative_rows
from .structures import add_candidates, add_factors, add_strata

MODELS = {"logit": 34, "ordinal": 18, "conditional": 15, "absorbed": 14, "firth": 9, "scan": 10}
STRUCTURES = {"conditional": add_strata, "absorbed": add_factors, "scan": add_candidates}
CODE_FOR_MISSING = 99999999
MOST_FOR_A_MATRIX = 400  # Coefficients, where the oracle forms a matrix that is square in them.
FEWEST_FOR_FOLDS = 60  # Rows that tell anything. With fewer, a fold may have nothing to fit.


def draw_case(seed, index, small=False):
    """The model and its twists have a stream of their own, beside that of `make_case`."""
    rng = np.random.default_rng([seed, index, 2])
    model = choose(rng, MODELS)
    # The oracle takes seconds over the largest shapes, so fewer cases may have them.
    case = make_case(seed, index, bool(rng.random() < 0.5) or small, model)
    if model in STRUCTURES:
        STRUCTURES[model](rng, case)
    if rng.random() < 0.12:
        _add_a_code_for_missing(rng, case)
    if model == "scan" or case.entry == "estimator":
        return case
    if model == "firth":
        case.options["firth"] = True
    _vary_the_entry(rng, case)
    if rng.random() < 0.3:
        _group_the_penalty(rng, case)
    if rng.random() < 0.25 and model != "firth":
        _stop_early(rng, case)
    elif rng.random() < 0.75:
        _ask_for_errors(rng, case)
    return case


def _add_a_code_for_missing(rng, case):
    """In one or two cells of a row, and of columns in ordinary units."""
    first = as_dense(case.numeric[:, :30])
    sizes = np.quantile(abs(first), 0.75, axis=0)
    columns = rng.permutation(np.flatnonzero((sizes > 0.1) & (sizes < 100)))[: rng.integers(1, 3)]
    if not len(columns):
        return
    is_at_an_end = case.counts[0][:, [0, -1]].any(axis=1)
    row = rng.choice(np.flatnonzero(is_at_an_end))
    numeric = case.numeric.tolil() if sparse.issparse(case.numeric) else case.numeric
    numeric[row, columns] = 1e8 if case.storage == "float32" else CODE_FOR_MISSING
    case.numeric = numeric.tocsr() if sparse.issparse(numeric) else numeric
    case.remarks.append("a code for missing")


def _vary_the_entry(rng, case):
    if case.entry in ("stream", "dask") and rng.random() < 0.5:
        case.entry += " as X"
    if case.entry == "cv" and not _can_be_folded(case):
        case.entry = "path"
    takes_formula = case.storage in TABLES and case.response == "labels" and case.n_columns < 40
    if takes_formula and case.entry in ("fit", "path", "cv", "many groups"):
        case.has_formula = rng.random() < 0.5


def _can_be_folded(case):
    if case.model in ("logit", "ordinal"):
        return True
    return _telling_rows(case).sum() >= FEWEST_FOR_FOLDS


def _n_coefficients(case):
    n_features = case.numeric.shape[1] + sum(codes.max() + 1 for codes in case.categories)
    return n_features * (case.n_classes if case.label == "multinomial" else 1)


def _group_the_penalty(rng, case):
    options = case.options
    has_l1 = "l1" in options or options.get("l1_ratio")
    if not has_l1 or "bounds" in options or _n_coefficients(case) > MOST_FOR_A_MATRIX:
        return
    if rng.random() < 0.3:
        options["l1_groups"] = "columns"
    else:
        options["l1_groups"] = rng.integers(1 + case.n_columns // 2, size=case.n_columns)


def _stop_early(rng, case):
    """A loose tolerance also turns off the polish, which would hide a false gap."""
    case.options["tol"] = between(rng, 1e-5, 0.3)
    if rng.random() < 0.4:
        case.options["max_iter"] = int(rng.integers(1, 6))


def _ask_for_errors(rng, case):
    options = case.options
    is_plain = not (case.is_path or {"l1", "l2", "bounds"} & set(options))
    if not is_plain or _n_coefficients(case) > MOST_FOR_A_MATRIX:
        return
    kinds = {"classical": 3 * case.has_frequencies, "robust": 2, "clustered": not case.is_many}
    if case.model == "firth":
        if case.has_frequencies:
            options["covariance"] = "classical"
        return
    kind = choose(rng, kinds)
    options["covariance"] = "classical" if kind == "classical" else "robust"
    if kind != "classical" and case.weights is not None and case.response == "labels":
        case.is_sampled = rng.random() < 0.3
    if kind == "clustered":
        units = np.arange(case.n) if case.strata is None else case.strata
        clusters = rng.integers(rng.integers(3, 12), size=case.n)[units]
        if len(np.unique(clusters[_telling_rows(case)])) > 1:
            case.clusters = clusters


def _telling_rows(case):
    counts = case.counts[0] * or_ones(case.weights, case.n)[:, None]
    return informative_rows(counts, case.factors if case.strata is None else [case.strata])
