"""Fits a twin of a case, which must give the same model."""

import warnings

import numpy as np

from .calls import prepare
from .cases import choose
from .findings import Finding
from .twins import TWINS
from .verdicts import FIRTH_TOLERANCE, SETTLED

ESTIMATE_TOLERANCE = 1e-3  # In standard errors for an estimate, and in proportion for its error.


def draw_twin(rng, case):
    """(the way, its twin)"""
    chances = dict(TWINS)
    while True:
        way = choose(rng, chances)
        if twin := way(rng, case):
            return way, twin
        del chances[way]


def judge_twin(way, twin, verdict):
    with warnings.catch_warnings(action="ignore"):
        other = prepare(twin.case)()
    name = way.__name__.replace("_", " ")
    if other.status not in SETTLED and not twin.case.is_cut_short:
        yield Finding("unconverged", f"with {name}: {other.status}")
    with np.errstate(all="ignore"):
        for difference in _differences(twin, verdict, other):
            yield Finding("unequal", f"with {name}: {difference}")


def _differences(twin, verdict, other):
    model = verdict.model
    if twin.is_identical and not np.array_equal(model.coef, other.coef, equal_nan=True):
        yield "the coefficients differ"
    if model.status not in SETTLED or other.status not in SETTLED:
        return
    if twin.has_same_status and model.status != other.status:
        yield f"{other.status} for {model.status}"
        return
    if twin.has_same_status and twin.has_same_columns:
        for name in ("aliased", "separating"):
            ours, theirs = (np.isin(m.feature_names, getattr(m, name)) for m in (model, other))
            if not np.array_equal(ours, theirs[twin.places]):
                yield f"{name} is {getattr(other, name)[:4]} for {getattr(model, name)[:4]}"
                return
    if not twin.has_same_columns and (model.aliased or other.aliased):
        if verdict.problem.model != "firth":  # Its objective depends on which columns are left.
            yield from _objectives(twin, verdict, other)
        return
    yield from _objectives(twin, verdict, other)
    if verdict.errors is not None:
        yield from _estimates(twin, verdict, other)


def _objectives(twin, verdict, other):
    model, problem, point = verdict.model, verdict.problem, verdict.point
    objective = other.objective
    slack = 1e3 * point.rounding + verdict.is_float32 * 1e-6 * abs(objective)
    if problem.model == "firth":
        units = np.broadcast_to(twin.units, len(problem.names))
        objective += np.log(units[~np.isin(problem.names, model.aliased)]).sum()
        slack += 2 * (FIRTH_TOLERANCE + problem.tol * abs(objective))
    else:
        slack += model.gap if model.objective > objective else other.gap
    if "separated" in (model.status, other.status):
        slack += 1e-9 * problem.total_weight
    if not abs(objective - model.objective) <= slack:
        yield f"the objective is {objective!r} for {model.objective!r}"


def _estimates(twin, verdict, other):
    """Of the features. Their units may differ, and the twin may have more."""

    def figures(model):
        summary, first = model.summary(), -len(model.feature_names)
        return np.array([summary.coef, summary.std_error])[..., first:]

    if not verdict.problem.names:
        return
    theirs = figures(other)[..., twin.places] * twin.units
    count, first = theirs.shape[-1], -len(verdict.problem.names)
    ours = figures(verdict.model)[..., :count]
    classical, wanted, is_finite = (own[:, first:][:, :count] for own in verdict.errors[:3])
    allowed = ESTIMATE_TOLERANCE * (classical + wanted)
    for name, own, given in zip(("an estimate", "an error"), ours, theirs, strict=True):
        is_amiss = is_finite & ~np.isnan(ours[0]) & ~(abs(own - given) <= allowed + 1e-7 * abs(own))
        if is_amiss.any():
            yield f"{name} is {given[is_amiss][0]:.8g} for {own[is_amiss][0]:.8g}"
