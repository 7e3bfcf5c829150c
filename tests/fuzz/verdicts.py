"""Holds one fitted model against the oracle."""

from dataclasses import replace

import numpy as np

from fastlogit._results.prediction import working_terms, working_thresholds

from .diagnosis import NEARLY_ALIASED, Undecided, aliased_rows, diagnose
from .errors import standard_errors
from .findings import Finding
from .firth import Firth
from .losses import LONG
from .optimum import improve
from .problem import Point

SETTLED = ("converged", "separated")
ERROR_TOLERANCE = 1e-4  # Of a standard error, in proportion.
FIRTH_TOLERANCE = 1e-6  # Of its objective, beside the promise.


class Verdict:
    """The `findings` on a model, and what the oracle has learnt on the way."""

    def __init__(self, model, problem, is_float32=False):
        self.model, self.problem, self.is_float32 = model, problem, is_float32
        self.diagnosis = None  # Where it could be decided.
        self.point = None  # The model's own, where it has one.
        self.errors = None  # The right ones, where `judge_errors` could tell.
        with np.errstate(all="ignore"):
            self.findings = list(self._judge())

    def _judge(self):
        model, problem = self.model, self.problem
        if model.feature_names != problem.names:
            yield Finding("wrong", f"the features are {model.feature_names}")
            return
        theta = theta_of(model, problem)
        if not np.isfinite(theta).all():
            yield Finding("wrong", f"{model.status}, with coefficients that are not finite")
            return
        if model.status not in SETTLED:
            yield Finding("unconverged", f"{model.status} after {model.n_iter} iterations")
        if problem.model == "firth":
            yield from self._judge_firth(theta)
            return
        is_rank_clear = True
        try:
            self.diagnosis = diagnose(problem)
        except Undecided as reason:
            is_rank_clear = reason.args != (NEARLY_ALIASED,)
            yield Finding("undecided", str(reason))
        if problem.model == "absorbed":
            yield from self._judge_absorbed(theta)
            return
        self.point = Point(problem, theta)
        yield from self._judge_point()
        if self.diagnosis:
            yield from _judge_diagnosis(model, self.diagnosis, self.diagnosis.is_separated)
        # Without its separated rows, a nearly aliased column may be aliased to seven digits.
        if is_rank_clear or model.status != "separated":
            yield from self._judge_distance()

    def _judge_point(self):
        """What can be checked without the optimum."""
        model, point, problem = self.model, self.point, self.problem
        excess = abs(point.theta - point.theta.clip(problem.lower, problem.upper)).max()
        if excess:
            yield Finding("wrong", f"a coefficient is {excess:.1e} out of bounds")
        slack = 100 * point.rounding
        if self.is_float32 or model.status not in SETTLED:  # Early passes may be in float32.
            slack += 1e-6 * point.value
        if not model.converged or problem.model == "absorbed":
            slack += 1e-12 * problem.total_weight
        if not abs(model.objective - point.value) <= slack + 1e-300:
            yield Finding("wrong objective", f"{model.objective!r} for {float(point.value)!r}")
        promise = problem.tol * model.objective
        if model.converged and not model.gap <= promise * (1 + 1e-9):
            yield Finding("unproven", f"gap {model.gap:.2e} over {promise:.2e}")

    def _judge_distance(self):
        """A better point is a witness, even where the oracle could not decide the diagnosis."""
        model, point, problem = self.model, self.point, self.problem
        if self.diagnosis:
            limit, is_separated = self.diagnosis.limit, self.diagnosis.is_separated
        else:
            held = problem.n_leading + np.flatnonzero(np.isin(problem.names, model.aliased))
            limit, is_separated = replace(problem, held=tuple(held)), model.status == "separated"
        slack = point.rounding + is_separated * 1e-9 * problem.total_weight
        best = improve(limit, point.theta, enough=slack + 1e3 * problem.tol * point.value)
        distance = point.value - best.ceiling
        detail = f"{float(point.value):.12g} is {float(distance):.2e} above a witness"
        allowed = float(problem.tol * point.value + slack)
        kind = {"converged": "wrong", "separated": "short of infimum"}.get(model.status)
        if kind and distance > allowed:
            yield Finding(kind, f"{detail}, with {allowed:.2e} allowed")
        if not model.gap >= max(distance - slack, 0):
            yield Finding("gap too low", f"gap {model.gap:.2e}, but {detail}")

    def _judge_absorbed(self, theta):
        """Rows that the effects predict perfectly are dropped, and do not make it "separated"."""
        model, diagnosis = self.model, self.diagnosis
        if diagnosis is None or (diagnosis.is_separated and model.status not in SETTLED):
            return
        self.point = Point(diagnosis.limit, theta)
        yield from self._judge_point()
        if diagnosis.separating is None:
            yield Finding("undecided", "which features separate")
        else:
            yield from _judge_diagnosis(model, diagnosis, bool(diagnosis.separating))
        yield from self._judge_distance()

    def _judge_firth(self, theta):
        model = self.model
        try:
            problem = replace(self.problem, held=aliased_rows(self.problem))
        except Undecided as reason:
            yield Finding("undecided", str(reason))
            return
        self.point, aliased = Point(problem, theta), problem.named(problem.held)
        if set(model.aliased) != aliased:
            yield Finding("wrong aliased set", _difference(model.aliased, aliased))
            return
        if model.status == "separated" or model.separating:
            yield Finding("false warning", "separated, under Firth's method")
        if not model.converged:
            return
        firth = Firth(problem)
        own = firth.at(theta)
        slack = FIRTH_TOLERANCE + 100 * self.point.rounding
        if not abs(model.objective - own.value) <= slack + self.is_float32 * 1e-6 * abs(own.value):
            yield Finding("wrong objective", f"{model.objective!r} for {float(own.value)!r}")
        distance = float(own.value - firth.optima(own)[0].value)
        if distance > slack + problem.tol * abs(own.value):
            yield Finding("wrong", f"{float(own.value):.10g} is {distance:.2e} above an optimum")

    def judge_errors(self, sandwich):
        """The findings on a summary: its standard errors, and which of its terms are infinite."""
        model, diagnosis = self.model, self.diagnosis
        if self.point is None or model.status not in SETTLED or self.findings:
            return
        point, freedom = self.point, None
        if diagnosis:
            point, freedom = Point(diagnosis.limit, point.theta), diagnosis.freedom
        try:
            with np.errstate(all="ignore"):
                self.errors = right = standard_errors(point, freedom, sandwich)
        except Undecided:
            return
        summary = model.summary()
        terms = np.broadcast_to(summary.terms, summary.coef.shape)
        is_known = ~np.isnan(summary.coef)  # One of many shows nothing of what it cannot identify.
        is_infinite = np.isinf(summary.coef)
        is_amiss = (is_infinite & right.is_finite) | (~is_infinite & right.is_infinite)
        if np.any(is_amiss & is_known):
            shown = f"{terms[is_amiss][:4]} as {summary.coef[is_amiss][:4]}"
            yield Finding("wrong separating set", f"the summary shows {shown}")
            return
        # A robust error is a sum that may cancel, so the classical one sets its rounding.
        allowed = ERROR_TOLERANCE * (right.wanted + right.classical / 100)
        is_amiss = right.is_finite & is_known & ~(abs(summary.std_error - right.wanted) <= allowed)
        if is_amiss.any():
            given, wanted = summary.std_error[is_amiss][:3], right.wanted[is_amiss][:3]
            yield Finding("wrong errors", f"{terms[is_amiss][:3]} have {given}, for {wanted}")


def theta_of(model, problem):
    """An aliased coefficient may be given as NaN, and so may an effect that no row is left to."""
    is_aliased = np.isin(problem.names, model.aliased)
    # One of many models hides the terms that its rows do not identify, and predicts by others.
    hidden = getattr(model, "_unidentified", None)
    coef, intercept = working_terms(model.coef, model.intercept, hidden)
    coef = np.where(is_aliased, np.nan_to_num(coef), coef)
    if problem.model == "ordinal":
        thresholds = working_thresholds(model.thresholds, hidden).astype(LONG)
        leading = np.r_[-thresholds[0], thresholds[1:] - thresholds[0]][None]
    elif problem.model == "absorbed":
        effects = [model.effects[f"f{factor}"][code] for factor, code in problem.levels]
        leading = np.r_[model.intercept, np.nan_to_num(effects, posinf=0, neginf=0)][None]
    else:
        leading = intercept
    theta = np.c_[leading, coef].T.astype(LONG)
    return np.c_[np.zeros(len(theta)), theta] if theta.shape != problem.lower.shape else theta


def _judge_diagnosis(model, diagnosis, is_separated):
    if set(model.aliased) != diagnosis.aliased:
        yield Finding("wrong aliased set", _difference(model.aliased, diagnosis.aliased))
    elif model.status != "separated":
        if model.converged and is_separated:
            yield Finding("missed warning", "converged, but the classes are separated")
        if model.separating and (model.converged or not is_separated):
            yield Finding("wrong separating set", f"{model.status}, with {model.separating}")
    elif not is_separated:
        yield Finding("false warning", "separated, but there is a finite optimum")
    elif diagnosis.separating is None:
        yield Finding("undecided", "which features separate")
    elif set(model.separating) != diagnosis.separating:
        yield Finding("wrong separating set", _difference(model.separating, diagnosis.separating))


def _difference(given, right):
    extra, missing = sorted(set(given) - right), sorted(right - set(given))
    return f"{len(extra)} extra {extra[:4]}, {len(missing)} missing {missing[:4]}"
