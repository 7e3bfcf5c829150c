"""Runs a case, and holds its models and warnings against the oracle."""

import signal
import time
import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastlogit import ConvergenceWarning, RankWarning, SeparationWarning

from .calls import models_and_problems, prepare
from .diagnosis import Undecided, diagnose
from .optimum import improve
from .problem import Point, as_theta

# These are never allowed, whatever the tuning constants are.
ERRORS = (
    "wrong", "short of infimum", "wrong objective", "unproven", "gap too low", "false warning",
    "missed warning", "wrong separating set", "wrong aliased set", "exception", "hang",
)  # fmt: skip
KINDS = (*ERRORS, "unconverged", "over one second", "undecided")


class Finding(NamedTuple):
    kind: str
    detail: str


class Hang(BaseException):
    """Not an `Exception`, so that nothing on the way swallows it."""


@contextmanager
def alarm(seconds):
    def ring(*_):
        raise Hang

    if not hasattr(signal, "SIGALRM"):  # Windows has none.
        yield
        return
    previous = signal.signal(signal.SIGALRM, ring)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)


def judge(case, patience=60):
    """What is amiss in a case: a list of `Finding`s. `patience` is in seconds."""
    try:
        with alarm(patience), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            call = prepare(case)
            wall, processor = time.perf_counter(), time.process_time()
            result = call()
            # Other processes inflate the first of these, and threads the second.
            seconds = min(time.perf_counter() - wall, time.process_time() - processor)
    except Hang:
        return [Finding("hang", f"no answer in {patience} s")]
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return [Finding("exception", f"{error!r} at {Path(place.filename).name}:{place.lineno}")]

    pairs, findings = models_and_problems(case, result), []
    for number, (model, problem) in enumerate(pairs):
        prefix = f"model {number}: " * (len(pairs) > 1)
        found = judge_model(model, problem, case.storage == "float32")
        findings += [Finding(kind, prefix + detail) for kind, detail in found]
    findings += _judge_warnings(case, pairs, caught)
    seconds /= result.scores.size + 1 if case.entry == "cv" else len(pairs)
    if seconds > 1:
        findings.append(Finding("over one second", f"{seconds:.1f} s for each fit"))
    return findings


def judge_model(model, problem, is_float32=False):
    if model.feature_names != problem.names:
        return [Finding("wrong", f"the features are {model.feature_names}")]
    # An aliased coefficient may be given as NaN.
    is_aliased = np.isin(problem.names, model.aliased)
    theta = as_theta(np.where(is_aliased, np.nan_to_num(model.coef), model.coef), model.intercept)
    if not np.isfinite(theta).all():
        return [Finding("wrong", f"{model.status}, with coefficients that are not finite")]
    with np.errstate(all="ignore"):
        point = Point(problem, theta)
        findings = list(_judge_point(model, point, is_float32))
        try:
            diagnosis = diagnose(problem)
        except Undecided as reason:
            return [*findings, Finding("undecided", str(reason))]
        findings += _judge_diagnosis(model, diagnosis)
        return [*findings, *_judge_distance(model, point, diagnosis)]


def _rounding(point):
    """What float64 cannot resolve in the objective."""
    return 1e-14 * point.value + 2 * np.finfo(float).eps * point.sensitivity


def _judge_point(model, point, is_float32):
    """What can be checked without the optimum."""
    problem = point.problem
    excess = abs(point.theta - point.theta.clip(problem.lower, problem.upper)).max()
    if excess:
        yield Finding("wrong", f"a coefficient is {excess:.1e} out of bounds")
    slack = 100 * _rounding(point) + is_float32 * 1e-6 * point.value
    if model.status == "separated":
        slack += 1e-12 * problem.counts.sum()
    if not abs(model.objective - point.value) <= slack + 1e-300:
        yield Finding("wrong objective", f"{model.objective!r} for {float(point.value)!r}")
    if model.converged and not model.gap <= problem.tol * model.objective * (1 + 1e-9):
        yield Finding("unproven", f"gap {model.gap:.2e} over {problem.tol * model.objective:.2e}")
    if model.status not in ("converged", "separated"):
        yield Finding("unconverged", f"{model.status} after {model.n_iter} iterations")


def _judge_diagnosis(model, diagnosis):
    if set(model.aliased) != diagnosis.aliased:
        yield Finding("wrong aliased set", _difference(model.aliased, diagnosis.aliased))
    elif model.status != "separated":
        if model.converged and diagnosis.is_separated:
            yield Finding("missed warning", "converged, but the classes are separated")
        if model.separating:
            yield Finding("wrong separating set", f"{model.status}, with {model.separating}")
    elif not diagnosis.is_separated:
        yield Finding("false warning", "separated, but there is a finite optimum")
    elif diagnosis.separating is None:
        yield Finding("undecided", "which features separate")
    elif set(model.separating) != diagnosis.separating:
        yield Finding("wrong separating set", _difference(model.separating, diagnosis.separating))


def _difference(given, right):
    extra, missing = sorted(set(given) - right), sorted(right - set(given))
    return f"{len(extra)} extra {extra[:4]}, {len(missing)} missing {missing[:4]}"


def _judge_distance(model, point, diagnosis):
    problem = point.problem
    slack = _rounding(point) + diagnosis.is_separated * 1e-9 * problem.counts.sum()
    best = improve(diagnosis.limit, point.theta, enough=slack + 1e3 * problem.tol * point.value)
    distance = point.value - best.ceiling
    detail = f"{float(point.value):.12g} is {float(distance):.2e} above a witness"
    allowed = float(problem.tol * best.value + slack)
    kind = {"converged": "wrong", "separated": "short of infimum"}.get(model.status)
    if kind and distance > allowed:
        yield Finding(kind, f"{detail}, with {allowed:.2e} allowed")
    if model.gap < distance - slack or model.gap < 0:
        yield Finding("gap too low", f"gap {model.gap:.2e}, but {detail}")


def _judge_warnings(case, pairs, caught):
    """The warnings must tell what the models' own attributes tell."""
    statuses = {model.status for model, _ in pairs}
    due = {
        SeparationWarning: "separated" in statuses,
        ConvergenceWarning: bool(statuses - {"converged", "separated"}),
        RankWarning: any(model.aliased for model, _ in pairs),
    }
    expected = [category for category in due if due[category]]
    if case.entry.startswith("many"):  # One warning sums up all the models.
        expected = expected[:1]
    for category in expected:
        if not any(issubclass(each.category, category) for each in caught):
            yield Finding("missed warning", f"no {category.__name__}")
    for each in caught:
        if issubclass(each.category, tuple(expected)):
            continue
        if case.entry == "cv" and issubclass(each.category, ConvergenceWarning):
            yield Finding("unconverged", f"in a fold: {each.message}")
        elif not (case.entry == "cv" and _may_come_from_a_fold(each, pairs[0][1])):
            yield Finding("false warning", f"{each.category.__name__}: {each.message}")


def _may_come_from_a_fold(warning, problem):
    """A fold may lack a class, or be separated or aliased where the whole is not."""
    if warning.category in (SeparationWarning, RankWarning):
        return problem.unpenalised[1:].any()
    return "lack the class" in str(warning.message)
