"""The oracle and the judge, on answers that are known by construction."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, log_softmax

from .diagnosis import diagnose
from .errors import Sandwich, standard_errors
from .firth import Firth
from .judge import judge_model
from .mixture import draw_case
from .optimum import improve
from .problem import Point, pose, pose_conditional, pose_ordinal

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


def _losses(rng):
    """A small problem of each loss, and its negative log-likelihood as a textbook writes it."""
    X, offset, strata = rng.normal(size=(24, 2)), rng.normal(size=24), np.arange(24) // 4
    weights, levels = rng.integers(1, 4, 6)[strata], np.arange(24) % 4
    outcomes = np.tile([1, 0, 0, 0, 1, 1, 0, 0], 3)

    def softmax(theta):
        return -weights @ log_softmax(theta[0] + X @ theta[1:], axis=1)[np.arange(24), levels]

    def ordinal(theta):
        cuts = np.r_[-np.inf, 0, theta[1:3, 0], np.inf] - theta[0, 0]
        z = X @ theta[3:, 0] + offset
        return -weights @ np.log(expit(cuts[levels + 1] - z) - expit(cuts[levels] - z))

    def conditional(theta):
        odds = np.exp(X @ theta[1:, 0] + offset).reshape(6, 4)
        # The sums of the products of so many odds are the coefficients of a polynomial.
        sums = [np.poly(-own)[k] for own, k in zip(odds, [1, 2] * 3, strict=True)]
        return weights[::4] @ np.log(sums) - (weights * outcomes) @ np.log(odds.ravel())

    counts, binary = (np.eye(y.max() + 1)[y] * weights[:, None] for y in (levels, outcomes))
    return {
        "softmax": (pose(X, counts), softmax),
        "ordinal": (pose_ordinal(X, counts, offset=offset), ordinal),
        "conditional": (pose_conditional(X, binary, strata, offset=offset), conditional),
    }


@pytest.mark.parametrize("name", ["softmax", "ordinal", "conditional"])
def test_a_loss_and_its_derivatives(name):
    rng = np.random.default_rng(0)
    problem, textbook = _losses(rng)[name]
    theta = np.sort(rng.uniform(0.1, 2, problem.lower.shape), axis=0).astype(np.longdouble)
    step = 1e-6 * rng.normal(size=theta.shape)
    point, ahead, behind = (Point(problem, theta + sign * step) for sign in (0, 1, -1))
    assert_allclose(float(point.value), textbook(theta.astype(float)), 1e-12)
    assert_allclose(ahead.value - behind.value, 2 * (point.gradient * step).sum(), 1e-8)

    change = (problem.A @ step).ravel("F")
    curvature = ((sparse.hstack(point.root) @ change) ** 2).sum()
    assert_allclose(((ahead.gradient - behind.gradient) * step).sum(), 2 * curvature, 1e-8)
    slopes, weights, _ = problem.loss.observations(point.scores)
    assert_allclose(
        weights @ sparse.hstack(slopes), point.residuals.ravel("F").astype(float), atol=1e-12
    )


@pytest.mark.parametrize(("l1", "slope"), [(5, 2 * np.log(25 / 15)), (11, 0)])
def test_a_group_of_two_copies_is_one_column_under_l1(l1, slope):
    best = solve(pose(np.c_[X, X], COUNTS, l1=l1, l1_groups=np.zeros(2, int)))
    assert_allclose(best.theta[1:, 1].astype(float), slope / 2, 1e-6)


def test_errors_of_a_two_by_two_table():
    best = solve(pose(X, COUNTS))
    for sandwich in (None, Sandwich()):
        errors = standard_errors(best, None, sandwich).wanted
        assert_allclose(errors[0, 1], np.sqrt((1 / COUNTS).sum()), 1e-7)


def test_firth_adds_a_half_to_each_cell_of_a_table():
    best = Firth(pose(X, np.array([[30.0, 10.0], [0.0, 3.0]]))).optima()[0]
    assert_allclose(float(best.vector[1]), np.log(3.5 * 30.5 / 0.5 / 10.5), 1e-7)


def test_a_case_depends_only_on_its_seed_and_index():
    first, _, again = (draw_case(3, index, small=True) for index in (7, 8, 7))
    assert str(first) == str(again)
    assert_array_equal(first.counts, again.counts)
