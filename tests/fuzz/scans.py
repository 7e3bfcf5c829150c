"""Holds each candidate of a scan against the oracle, and against `fit` on its own rows."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from .calls import prepare
from .case import as_dense, or_ones
from .diagnosis import Undecided, centred, diagnose
from .errors import standard_errors
from .findings import Finding
from .firth import Firth, FirthPoint, descend
from .optimum import improve, ridge_path, times_columns
from .verdicts import theta_of

TOLERANCE = 5e-4  # The manual promises 2e-4, in standard errors or in proportion.
STEPS = 60  # Separated rows are at their limit already.
PROFILE_ERROR = 3e-16  # What `improve` may leave of an objective, in proportion.
MOST_RANDOM_STARTS = 200
TIED = 1e-5  # Two of Firth's optima that are this close are equally good.


class Figures(NamedTuple):
    coef: float
    std_error: float
    statistic: float


def judge_scan(case, result):
    for place in np.ndindex(result.coef.shape):
        outcome = replace(case, counts=case.counts[place[:-1]].reshape(1, case.n, 2))
        values = case.candidates.values[:, place[-1]]
        try:
            with np.errstate(all="ignore"):
                found = list(_judge_candidate(outcome, values, result, place))
        except Undecided as reason:
            found = [Finding("undecided", str(reason))]
        yield from (Finding(kind, f"candidate {place}: {detail}") for kind, detail in found)


def judge_threads(case, result):
    with warnings.catch_warnings(action="ignore"):
        other = prepare(case)(threads=1)
    for name in Figures._fields:
        if not np.array_equal(getattr(other, name), getattr(result, name), equal_nan=True):
            yield Finding("unequal", f"with one thread: {name} differs")


def _one_fit(case, values):
    """The case of a candidate's own fit, in which it is the last column."""
    rows = np.flatnonzero(~np.isnan(values) & (or_ones(case.weights, case.n) > 0))
    numeric = np.c_[as_dense(case.features()[0]), values]
    options = {"covariance": "classical"}
    own = replace(case, model="logit", entry="fit", storage="C", options=options)
    return replace(own, numeric=numeric, categories=[]).take(rows)


def _judge_candidate(case, values, result, place):
    own, status = _one_fit(case, values), result.status[place]
    if result.n[place] != own.n:
        yield Finding("wrong", f"n is {result.n[place]} for {own.n}")
    reasons = set()
    if not own.counts[0].any(axis=0).all():
        reasons.add("one_class")
    if len(np.unique(own.numeric[:, -1])) < 2:
        reasons.add("constant")
    if not reasons:
        diagnosis = diagnose(own.problem())
        if diagnosis.limit.names[-1] in diagnosis.aliased:
            reasons.add("aliased")
    if reasons:
        if status not in reasons and not _tells_nothing(result, place, own):
            yield Finding("wrong", f"{status}, for {' or '.join(sorted(reasons))}")
        return
    if status == "stalled":
        yield Finding("unconverged", "stalled")
        return

    firth, given = case.options["firth"], Figures(*_figures(result, place))
    is_firth_due = firth is True or (firth == "fallback" and diagnosis.is_separated)
    if result.firth[place] != is_firth_due:
        yield Finding("wrong", f"{status}, and firth is {result.firth[place]}")
    elif is_firth_due:
        yield from _judge_firth(own, diagnosis, case.options["test"], status, given)
    else:
        gap = result.gap[place]
        yield from _judge_likelihood(own, diagnosis, case.options["test"], status, given, gap)


def _figures(result, place):
    return result.coef[place], result.std_error[place], result.statistic[place]


def _tells_nothing(result, place, own):
    """Where the covariates predict rows perfectly, a candidate may have two reasons to be empty."""
    is_empty = result.status[place] in ("constant", "aliased", "separated")
    if not (is_empty and np.isnan(_figures(result, place)).all()):
        return False
    if not own.counts[0].any(axis=0).all():
        return False
    return diagnose(_without_candidate(own.problem())).is_separated


def _without_candidate(problem):
    lower, upper = problem.lower.copy(), problem.upper.copy()
    lower[-1] = upper[-1] = 0
    return replace(problem, lower=lower, upper=upper)


def _null_optimum(own, diagnosis):
    """The smaller model can be separated only if the larger one is."""
    if diagnosis.is_separated:
        return _optimum(diagnose(_without_candidate(own.problem())).limit)
    return _optimum(_without_candidate(diagnosis.limit))


def _optimum(problem):
    *_, start = ridge_path(problem, [100, 1, 1e-2], steps=4)
    return improve(problem, start, STEPS)


def _score_statistic(null):
    """The candidate's slope squared, over the information that the covariates leave it.

    It is NaN if they leave none.
    """
    problem = null.problem
    rows = np.setdiff1d(np.arange(len(problem.l1)), problem.held)
    columns, places = centred(problem, rows)[0], np.arange(len(rows))
    root = times_columns(null.root, columns, places, np.ones_like(places))
    sizes = linalg.norm(root, axis=0)
    root /= np.where(sizes > 0, sizes, 1)
    weights = linalg.lstsq(root[:, :-1], root[:, -1], cond=1e-11)[0]
    share = linalg.norm(root[:, -1] - root[:, :-1] @ weights)
    if share < 1e-11:
        return np.nan
    if share < 1e-6:
        raise Undecided("the candidate is nearly aliased")
    slopes = (null.residuals[:, 1] @ columns).astype(float) / np.where(sizes > 0, sizes, 1)
    return ((slopes[-1] - slopes[:-1] @ weights) / share) ** 2


def _judge_likelihood(own, diagnosis, test, status, given, gap):
    if diagnosis.separating is None:
        raise Undecided("which features separate")
    best, is_infinite = _optimum(diagnosis.limit), diagnosis.limit.names[-1] in diagnosis.separating
    null = None
    if test != "wald" or is_infinite:
        null = _null_optimum(own, diagnosis)
    if is_infinite and np.isnan(_score_statistic(null)):
        # It varies only in the rows that the covariates predict perfectly.
        if status == "converged" or given.statistic > TOLERANCE:
            yield Finding("wrong", f"{status} with {given}, where it tells nothing")
        return
    if status != ("separated" if is_infinite else "converged"):
        yield Finding("wrong", f"{status}, and it {'is' if is_infinite else 'is not'} separating")
        return

    coef, error = np.nan, np.nan
    if not is_infinite:
        coef = float(best.theta[-1, 1])
        error = standard_errors(best, diagnosis.freedom).classical[0, -1]
    if test == "wald":
        statistic = (coef / error) ** 2
    else:
        statistic = float(2 * (null.value - best.value)) if test == "lr" else _score_statistic(null)
    if is_infinite:
        if not np.isinf(given.coef):
            yield Finding("wrong", f"separated, with the estimate {given.coef}")
        yield from _compare(given._replace(coef=np.nan), Figures(coef, error, statistic))
        return
    yield from _compare(given, Figures(coef, error, statistic))
    yield from _judge_gap(best, given.coef, gap)
    yield from _judge_fit(_fit(own), given)


def _judge_gap(best, coef, gap):
    """No model with this coefficient is better than the best one that has it."""
    theta, problem = best.theta.copy(), best.problem
    theta[-1, 1] = coef
    profile = improve(replace(problem, held=(*problem.held, len(theta) - 1)), theta)
    distance = float(profile.value - best.ceiling)
    # Both values are the oracle's own, so the package's rounding excuses nothing.
    if not gap >= max(distance - PROFILE_ERROR * best.value, 0):
        yield Finding("gap too low", f"gap {gap:.2e}, at {distance:.2e} from the optimum")


def _judge_firth(own, diagnosis, test, status, given):
    if status != "converged":
        yield Finding("wrong", f"{status}, under Firth's method")
        return
    firth = Firth(replace(own.problem(), held=diagnosis.limit.held))
    # The optimum that `fit` gives is a start too, since it may be as good as any other, or better.
    model = _fit(replace(own, options=own.options | {"firth": True}))
    optima = firth.optima(firth.at(theta_of(model, firth.problem)))
    best = min(
        (each for each in optima if each.value <= optima[0].value + TIED),
        key=lambda each: abs(each.vector[-1] - given.coef),
    )
    coef, error = float(best.vector[-1]), abs(best.inverse_root[-1, -1])
    if test == "wald":
        statistic = (coef / error) ** 2
    elif test == "lr":
        statistic = _firth_likelihood_ratio(firth, best, given.statistic)
    else:
        statistic = _score_statistic(_null_optimum(own, diagnosis))
        if np.isnan(statistic) and given.statistic <= TOLERANCE:
            statistic = given.statistic
    yield from _compare(given, Figures(coef, error, statistic))
    yield from _judge_fit(model, given)


def _firth_likelihood_ratio(firth, best, claimed):
    """A smaller claim means a lower minimum of the smaller model, which random starts must find."""
    rng, null = np.random.default_rng(0), firth.optima(best, last=0)[0]
    for _ in range(MOST_RANDOM_STARTS):
        if 2 * (null.value - best.value) <= claimed + TOLERANCE:
            break
        shift = null.inverse_root[:, :-1] @ rng.normal(size=len(null.vector) - 1)
        start = FirthPoint(firth, null.vector + rng.choice([0.5, 1, 2, 4]) * shift)
        null = min(null, descend(start, len(shift) - 1), key=lambda each: each.value)
    return float(2 * (null.value - best.value))


def _compare(given, right, kinds=("wrong", "wrong errors", "wrong test")):
    scales = right.std_error, right.std_error, 1 + 2 * right.statistic
    for name, kind, own, wanted, scale in zip(
        Figures._fields, kinds, given, right, scales, strict=True
    ):
        is_empty = np.isnan(own) and np.isnan(wanted)
        if not is_empty and not abs(own - wanted) <= TOLERANCE * scale:
            yield Finding(kind, f"{name} is {own:.8g} for {wanted:.8g}")


def _fit(own):
    with warnings.catch_warnings(action="ignore"):
        return prepare(own)()


def _judge_fit(model, given):
    summary = model.summary()
    if np.isfinite(summary.std_error[0, -1]):
        fitted = Figures(summary.coef[0, -1], summary.std_error[0, -1], given.statistic)
        for kind, detail in _compare(given, fitted, ["unequal"] * len(given)):
            yield Finding(kind, f"{detail} by fit")
