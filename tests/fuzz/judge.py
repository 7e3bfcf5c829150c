"""Runs a case, and gathers the findings on its models, their warnings, uses and twins."""

import signal
import time
import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from fastlogit import ConvergenceWarning, RankWarning, SeparationWarning

from . import uses
from .calls import as_it_predicts, models_and_members, prepare
from .diagnosis import Undecided, diagnose
from .equalities import draw_twin, judge_twin
from .findings import ERRORS, Finding
from .scans import judge_scan, judge_threads
from .twins import one_fit
from .verdicts import SETTLED, Verdict

TWIN_CHANCE, SAVE_CHANCE, EXPORT_CHANCE, THREADS_CHANCE = 0.7, 0.15, 0.08, 0.2
MOST_JUDGED = 6  # Points of one path.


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
    findings = []
    try:
        with alarm(patience):
            for finding in _findings(case):
                findings.append(finding)
    except Hang:
        findings.append(Finding("hang", f"no answer in {patience} s"))
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{Path(place.filename).name}:{place.lineno}"
        findings.append(Finding("exception", f"{error!r} at {where}"))
    if case.is_cut_short:
        return [each for each in findings if each.kind != "unconverged"]
    return findings


def judge_model(model, problem, is_float32=False):
    return Verdict(model, problem, is_float32).findings


def _findings(case):
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            call = prepare(case)
            wall, processor = time.perf_counter(), time.process_time()
            result = call()
            # Other processes inflate the first of these, and threads the second.
            seconds = min(time.perf_counter() - wall, time.process_time() - processor)
    except ValueError as error:
        if "No row is left" in str(error) and _may_have_no_row_left(case):
            return
        raise
    rng = np.random.default_rng([case.seed, case.index, 3])
    if case.entry == "scan":
        yield from judge_scan(case, result)
        if rng.random() < THREADS_CHANCE:
            yield from judge_threads(case, result)
        yield from _unexpected(caught, (RankWarning, SeparationWarning, ConvergenceWarning))
        return

    pairs = models_and_members(case, result)
    seconds /= result.scores.size + 1 if case.entry == "cv" else len(pairs)
    if seconds > 1:
        yield Finding("over one second", f"{seconds:.1f} s for each fit")
    yield from _judge_warnings(case, pairs, caught)
    for place, number in enumerate(rng.permutation(len(pairs))[:MOST_JUDGED]):
        prefix = f"model {number}: " if len(pairs) > 1 else ""
        for kind, detail in _judge_member(rng, case, *pairs[number], is_tried=place == 0):
            yield Finding(kind, prefix + detail)


def _may_have_no_row_left(case):
    """An absorbed fit refuses data in which every row is predicted perfectly."""
    problem = case.members([1.0])[0].problem()
    if not len(problem.rows):
        return True
    try:
        return np.isinf(diagnose(problem).limit.offset).any(axis=1).all()
    except Undecided:
        return True


def _judge_member(rng, case, model, member, is_tried):
    """`is_tried` puts it to use too, and fits a twin."""
    problem = member.problem(case)
    if not len(problem.rows):
        yield Finding("wrong", f"{model.status}, where no row tells anything")
        return
    judged = as_it_predicts(model, problem) if case.is_many else model
    verdict = Verdict(judged, problem, case.storage == "float32")
    verdict.model = model
    yield from verdict.findings
    if "covariance" in case.options:
        yield from verdict.judge_errors(case.sandwich)
    if not is_tried or any(each.kind in ERRORS for each in verdict.findings):
        return
    yield from uses.judge_dropped_rows(member, verdict)
    yield from uses.judge_infinite_effects(member, model)
    yield from uses.judge_predictions(member, verdict)
    if rng.random() < SAVE_CHANCE:
        yield from uses.judge_saved(member, model)
    if rng.random() < EXPORT_CHANCE:
        yield from uses.judge_exported(member, verdict, rng)
    # Where the oracle cannot call the diagnosis, two fits may rightly call it differently.
    if verdict.findings or verdict.point is None or rng.random() > TWIN_CHANCE:
        return
    if member is case and case.entry != "estimator":
        yield from judge_twin(*draw_twin(rng, case), verdict)
    elif tuple(member.features()[1]) == problem.names:  # A group may lack some levels.
        yield from judge_twin(one_fit, one_fit(rng, member), verdict)


def _judge_warnings(case, pairs, caught):
    """The warnings must tell what the models' own attributes tell."""
    statuses = {model.status for model, _ in pairs}
    due = {
        SeparationWarning: "separated" in statuses,
        ConvergenceWarning: bool(statuses - set(SETTLED)),
        RankWarning: any(model.aliased for model, _ in pairs),
    }
    expected = [category for category in due if due[category]]
    if case.is_many:  # One warning sums up all the models.
        expected = expected[:1]
    for category in expected:
        if not any(issubclass(each.category, category) for each in caught):
            yield Finding("missed warning", f"no {category.__name__}")
    others = [each for each in caught if not issubclass(each.category, tuple(expected))]
    if case.entry != "cv":
        yield from _unexpected(others, ())
        return
    for each in others:
        if issubclass(each.category, ConvergenceWarning):
            yield Finding("unconverged", f"in a fold: {each.message}")
        elif not _may_come_from_a_fold(each, case):
            yield from _unexpected([each], ())


def _unexpected(caught, categories):
    for each in caught:
        if not issubclass(each.category, categories):
            yield Finding("false warning", f"{each.category.__name__}: {each.message}")


def _may_come_from_a_fold(warning, case):
    """A fold may lack a class, or be separated or aliased where the whole is not."""
    if warning.category in (SeparationWarning, RankWarning):
        return not np.all(case.options.get("penalty_factors", 1))
    return "lack the class" in str(warning.message)
