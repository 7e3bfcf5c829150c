"""One file and one line give a new loss the whole pipeline. statsmodels' Poisson is the oracle."""

import io

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize

import fastlogit
from fastlogit import RankWarning, SeparationWarning
from fastlogit._objective.registry import FAMILIES

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 3))
Y = 1 * (RNG.random(3000) < np.exp(X @ [0.4, -0.2, 0] - 2.5))


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(FAMILIES, "log", "log_link:LogLink")


def poisson(X, y):
    return sm.GLM(y, sm.add_constant(X), sm.families.Poisson())


def batches():
    return zip(np.split(X, 3), np.split(Y, 3), strict=True)


@pytest.mark.usefixtures("sources_stay_apart")
@pytest.mark.parametrize("rows", [(X, Y), (batches,)])
@pytest.mark.parametrize(("ours", "theirs"), [("classical", "nonrobust"), ("robust", "HC0")])
def test_fits_and_errors(rows, ours, theirs):
    fastlogit.fit(*rows, family="log", covariance=ours).save(file := io.BytesIO())
    model, right = fastlogit.load(file), poisson(X, Y).fit(cov_type=theirs, tol=1e-13)
    assert model.converged
    assert_allclose(model.summary().coef[0], right.params, 1e-7)
    assert_allclose(model.summary().std_error[0], right.bse, 1e-6)
    assert_allclose(model.predict_proba(X)[:, 1], right.fittedvalues, 1e-6)


@pytest.mark.parametrize("rows", [(X, Y), (batches,)])
def test_a_path(rows):
    path = fastlogit.fit_path(*rows, family="log", strengths=[60, 6], standardize=False)
    for strength, model in zip(path.strengths, path, strict=True):
        alpha = np.array([0, 1, 1, 1]) * strength / len(Y)
        right = poisson(X, Y).fit_regularized(alpha=alpha, cnvrg_tol=1e-12)
        assert_allclose(model.coef[0], right.params[1:], atol=1e-5)


def test_cross_validation_and_many_models():
    search = fastlogit.fit_cv(X, Y, 1.0, family="log", strengths=[1e4, 1e-6])
    assert_allclose(search.model.coef[0], poisson(X, Y).fit().params[1:], atol=1e-5)
    models = fastlogit.fit_many(X, Y, np.arange(3000) % 2, family="log")
    assert_allclose(models.coef[1, 0], poisson(X[1::2], Y[1::2]).fit().params[1:], atol=1e-6)


@pytest.mark.parametrize(
    "options", [{"l2": 30}, {"bounds": (-0.1, 0.3)}, {"l1": 20, "l1_groups": [0, 0, 0]}]
)
def test_other_penalties(options):
    def objective(theta):
        penalty = options.get("l2", 0) * np.sum(theta[1:] ** 2) / 2
        penalty += options.get("l1", 0) * np.sqrt(3 * np.sum(theta[1:] ** 2))
        return penalty - poisson(X, Y).loglike(theta)

    bounds = [(None, None), *[options.get("bounds", (None, None))] * 3]
    right = optimize.minimize(objective, [-2, 0.1, 0, 0], bounds=bounds, tol=1e-14)
    assert_allclose(fastlogit.fit(X, Y, family="log", **options).coef[0], right.x[1:], atol=1e-4)


def test_a_fold_is_scored_by_its_own_probabilities():
    folds = [(np.arange(2000), np.arange(2000, 3000))]
    search = fastlogit.fit_cv(X, Y, folds=folds, family="log", strengths=[1e-9])
    risks = poisson(X[:2000], Y[:2000]).fit().predict(sm.add_constant(X[2000:]))
    assert_allclose(search.scores, np.log(np.where(Y[2000:], risks, 1 - risks)).mean(), 1e-5)


def test_more_classes_are_refused():
    with pytest.raises(ValueError, match="is for two classes, and y has 3"):
        fastlogit.fit(X, np.arange(3000) % 3, family="log")


def test_rank_and_separation():
    flag = (Y == 0) & (np.arange(3000) < 30)
    with pytest.warns(SeparationWarning), pytest.warns(RankWarning):
        model = fastlogit.fit(np.c_[X, flag, X[:, 0] + 1], Y, family="log")
    assert (model.separating, model.aliased) == (("x3",), ("x4",))
    assert_allclose(model.coef[0, :3], poisson(X[~flag], Y[~flag]).fit().params[1:], 1e-6)
