import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from helpers import fit_arguments
from numpy.testing import assert_allclose
from scipy.special import expit

import fastlogit


def penalised_nll(theta, X, y, weights, offset):
    """Straight from the definition in Firth (1993)."""
    X = np.column_stack([np.ones(len(X)), X])
    z = X @ theta + offset
    information = X.T * (weights * expit(z) * expit(-z)) @ X
    return weights @ (np.logaddexp(0, z) - y * z) - np.linalg.slogdet(information)[1] / 2


def test_a_two_by_two_table_gains_a_half_in_each_cell():
    counts = fastlogit.Counts([[7, 3], [0, 5]])
    model = fastlogit.fit([[0], [1]], counts, firth=True)
    assert_allclose(model.intercept, np.log(3.5 / 7.5), rtol=1e-8)
    assert_allclose(model.intercept + model.coef[0], np.log(5.5 / 0.5), rtol=1e-8)


@pytest.mark.parametrize("separated", [False, True])
@pytest.mark.parametrize("store", [np.array, scipy.sparse.csr_array])
def test_it_minimises_the_definition(separated, store):
    X, y, weights, offset = fit_arguments(60, 3, extras=True).values()
    y = X[:, 0] > 0 if separated else y
    model = fastlogit.fit(store(X), y, weights=weights, offset=offset, firth=True)
    best = scipy.optimize.minimize(penalised_nll, np.zeros(4), (X, y, weights, offset))
    assert model.converged
    assert_allclose(model.objective, best.fun, rtol=1e-8)
    assert_allclose(np.append(model.intercept, model.coef), best.x, atol=2e-3)


def test_units_and_aliased_columns_change_nothing():
    X, y = fit_arguments(60, 2).values()
    plain = fastlogit.fit(X, y, firth=True, covariance="classical")
    with pytest.warns(fastlogit.RankWarning):
        model = fastlogit.fit(np.c_[1e9 * X, X[:, 0]], y, firth=True, covariance="classical")
    assert_allclose(model.summary().z[0], [*plain.summary().z[0], np.nan], rtol=1e-6)
    assert_allclose(model.objective, plain.objective - 2 * np.log(1e9))


def test_it_stops_when_asked():
    with pytest.warns(fastlogit.ConvergenceWarning, match="callback"):
        assert fastlogit.fit(**fit_arguments(), firth=True, callback=lambda _: True).n_iter == 1


def test_a_missing_value_is_named():
    X, y = fit_arguments().values()
    X[5, 1] = np.nan
    with pytest.raises(ValueError, match="row 5, column 1"):
        fastlogit.fit(X, y, firth=True)


@pytest.mark.parametrize(
    "options",
    [
        {"l2": 1},
        {"l1": 1},
        {"bounds": (0, 1)},
        {"solver": "gd"},
        {"covariance": "robust"},
        {"clusters": np.arange(400) // 2},
        {"y": np.arange(400) % 3},
    ],
)
def test_what_it_cannot_combine_with(options):
    with pytest.raises(ValueError, match="firth=True"):
        fastlogit.fit(**fit_arguments() | options, firth=True)
