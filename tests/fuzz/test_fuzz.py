"""The smaller cases. Rerun one with `make fuzz ARGS="--small --seed 0 --only INDEX"`."""

import pytest

from .cases import make_case
from .judge import ERRORS, judge
from .tuning import scale_tuning


def offenders(indices):
    """{kind of finding: a line for each case that has it}"""
    lines = {}
    for index in indices:
        case = make_case(0, index, small=True)
        for kind, detail in dict(judge(case)).items():
            lines.setdefault(kind, []).append(f"{case} | {kind}: {detail}")
    return lines


def assert_no_errors(found):
    errors = [line for kind in ERRORS for line in found.get(kind, [])]
    assert not errors, "\n".join(errors)


def test_unkind_cases_are_solved():
    found = offenders(range(300))
    assert_no_errors(found)
    assert len(found.get("unconverged", [])) <= 1, found["unconverged"]
    assert len(found.get("undecided", [])) <= 15, found["undecided"]


@pytest.mark.parametrize("case", [(102, 1855), (103, 664), (103, 1028)])
def test_separation_among_nearly_aliased_columns(case):
    """Huge means and no intercept make margins that are tiny beside their terms."""
    assert [each for each in judge(make_case(*case)) if each.kind in ERRORS] == []


def test_estimates_that_only_swing_lead_to_the_whole_hessian():
    """Huge weights leave the row space's metric too few digits to get there."""
    assert [each for each in judge(make_case(0, 1699)) if each.kind in ERRORS] == []


@pytest.mark.parametrize(("factor", "first"), [(100, 300), (0.01, 330)])
def test_no_tuning_constant_can_make_a_fit_wrong(factor, first, monkeypatch):
    scale_tuning(factor, monkeypatch.setattr)
    assert_no_errors(offenders(range(first, first + 30)))
