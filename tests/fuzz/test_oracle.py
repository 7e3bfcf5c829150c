"""The oracle and the judge, on answers that are known by construction."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from .cases import make_case
from .diagnosis import diagnose
from .judge import judge_model
from .optimum import improve
from .problem import pose

# The odds are 1:3 where x is 0, and 3:1 where it is 1.
X, COUNTS = np.array([[0.0], [1.0]]), np.array([[30.0, 10.0], [10.0, 30.0]])


def solve(problem):
    return improve(problem, np.zeros(problem.lower.shape, np.longdouble))


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("options", "slope"),
    [({}, np.log(9)), ({"l1": 5}, 2 * np.log(25 / 15)), ({"l1": 11}, 0), ({"bounds": (3, 4)}, 3)],
)
def test_optimum_of_a_two_by_two_table(store, options, slope):
    assert_allclose(float(solve(pose(store(X + 1e8), COUNTS, **options)).theta[1, 1]), slope, 1e-5)


@pytest.mark.parametrize(
    ("error", "claims", "kinds"),
    [
        (0, {}, set()),
        (0.01, {}, {"wrong", "wrong objective", "gap too low"}),
        (0, {"gap": 1.0}, {"unproven"}),
        (0, {"status": "separated", "converged": False}, {"false warning"}),
        (0, {"aliased": ("x0",)}, {"wrong aliased set"}),
    ],
)
def test_judge_catches_false_claims(error, claims, kinds):
    honest = {
        "coef": np.array([[np.log(9) + error]]),
        "intercept": np.array([-np.log(3)]),
        "objective": 60 * np.log(4 / 3) + 20 * np.log(4),
        "gap": 0.0,
        "status": "converged",
        "converged": True,
        "aliased": (),
        "separating": (),
        "feature_names": ("x0",),
    }
    findings = judge_model(SimpleNamespace(**honest | claims), pose(X, COUNTS))
    assert {finding.kind for finding in findings} == kinds


@pytest.mark.parametrize("n_classes", [2, 3])
def test_diagnosis(n_classes):
    rng = np.random.default_rng(0)
    x, shared, flag = rng.normal(size=300), rng.integers(9, size=300), np.arange(300) < 5
    counts = np.eye(n_classes)[np.where(flag, 1, rng.integers(n_classes, size=300))]

    def verdict(*columns, **options):
        found = diagnose(pose(np.column_stack(columns), counts, **options))
        assert found.is_separated == bool(found.separating)
        return found.aliased, found.separating

    assert verdict(x + 1e9, shared, 2 * shared + 1) == ({"x2"}, set())
    assert verdict(x, shared, shared + flag) == (set(), {"x1", "x2"})
    assert verdict(x, flag, l2=[0, 1]) == (set(), set())
    assert verdict(x, flag, bounds=(0, None), reference=0) == (set(), {"x1"})
    blocked = (None, 0) if n_classes == 2 else (0, None)
    assert verdict(x, flag, bounds=blocked, reference=n_classes - 2) == (set(), set())
    assert verdict(x, counts.argmax(axis=1)) == (set(), {"x0", "x1"})


def test_a_case_depends_only_on_its_seed_and_index():
    first, _, again = (make_case(3, index, small=True) for index in (7, 8, 7))
    assert str(first) == str(again)
    assert_array_equal(first.counts, again.counts)
