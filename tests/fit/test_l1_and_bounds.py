import numpy as np
import pytest
from oracles import assert_optimal, draw, objective_of
from scipy import optimize, sparse
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

import fastlogit


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "newton"])
@pytest.mark.parametrize("classes", [2, 4])
def test_elastic_net_agrees_with_saga(solver, classes):
    X, y = draw(1, 500, 15, classes)
    model = fastlogit.fit(X, y, l1=8, l2=2, solver=solver, tol=1e-13)
    saga = LogisticRegression(C=0.1, l1_ratio=0.8, solver="saga", tol=1e-10, max_iter=9999).fit(
        X, y
    )
    np.testing.assert_allclose(model.coef, saga.coef_, atol=1e-5)
    np.testing.assert_array_equal(model.coef == 0, saga.coef_ == 0)


@pytest.mark.parametrize(
    ("n", "p", "classes", "density"),
    [
        (300, 3000, 2, 1),
        (200, 800, 3, 1),
        (3000, 3000, 2, 0.01),
        (1500, 1500, 3, 0.02),
        (40_000, 30, 2, 1),
    ],
)
def test_optimal_on_all_columns(n, p, classes, density):
    X, y = draw(2, n, p, classes, density)
    l1 = 0.15 * abs((y == 0) @ (X - X.mean(axis=0))).max()
    model = fastlogit.fit(X if density == 1 else sparse.csr_array(X), y, l1=l1)
    assert_optimal(model, X, y, l1=l1, tol=0.03)
    assert 0 < np.count_nonzero(model.coef) < model.coef.size


def test_lasso_null_model_has_a_free_intercept():
    X, y = np.random.default_rng(111).standard_normal((400, 3)), np.arange(400) < 20
    model = fastlogit.fit(X, y, l1=100)
    assert not model.coef.any()
    assert model.intercept[0] == pytest.approx(logit(0.05))


def test_bounds_agree_with_scipy():
    X, y = draw(3, 800, 6)
    lower, upper = np.array([0, 0, 0, -np.inf, 0.2, -1]), np.array([np.inf] * 4 + [0.2, 0])
    model = fastlogit.fit(X, y, bounds=(lower, upper))
    best = optimize.minimize(
        lambda w: np.logaddexp(0, (1 - 2 * y) * (X @ w[1:] + w[0])).sum(),
        np.zeros(7),
        bounds=[(None, None), *zip(lower, upper, strict=True)],
        tol=1e-14,
    )
    np.testing.assert_allclose(model.coef[0], best.x[1:], atol=1e-5)
    assert objective_of(model, X, y) <= best.fun * (1 + 1e-12)
    assert_optimal(model, X, y, bounds=(lower, upper))


@pytest.mark.parametrize("solver", ["gd", "newton-cg"])
@pytest.mark.parametrize("option", [{"l1": 1}, {"bounds": (0, None)}])
def test_a_solver_that_cannot_says_which_can(solver, option):
    with pytest.raises(ValueError, match=f'"{solver}" cannot.*"newton" can'):
        fastlogit.fit(*draw(0, 50, 2), solver=solver, **option)


@pytest.mark.parametrize("bounds", [(1, 0), (np.nan, 1), ([0, 0, 0], 1), (0,)])
def test_bad_bounds(bounds):
    with pytest.raises(ValueError, match="bounds"):
        fastlogit.fit(*draw(0, 50, 2), bounds=bounds)
