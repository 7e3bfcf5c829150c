import numpy as np
import pytest
from oracles import assert_optimal, draw
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, KFold, cross_val_score

import fastlogit


@pytest.mark.parametrize(
    ("n", "p", "classes", "density", "ratio"),
    [
        (300, 8, 2, 1, 1),
        (300, 8, 3, 1, 0.5),
        (150, 1200, 2, 1, 1),
        (1500, 900, 2, 0.03, 0.9),
        (20_000, 30, 2, 1, 0),
    ],
)
def test_every_point_of_a_path_is_optimal(n, p, classes, density, ratio):
    X, y = draw(4, n, p, classes, density)
    X *= np.geomspace(0.01, 100, p)
    path = fastlogit.fit_path(X if density == 1 else sparse.csr_array(X), y, ratio, 20)
    assert path.coef.shape == (20, 1 if classes == 2 else classes, p)
    for strength, model in zip(path.strengths, path, strict=True):
        l1, l2 = strength * ratio * X.std(axis=0), strength * (1 - ratio) * X.var(axis=0)
        assert_optimal(model, X, y, l2, l1, tol=0.05)
    assert path.coef[1].any()
    assert path.coef[0].any() == (ratio == 0)


def test_units_do_not_choose_the_model():
    X, y = draw(5, 400, 6)
    units = np.geomspace(1e-4, 1e6, 6)
    path, rescaled = (
        fastlogit.fit_path(X, y, strengths=10),
        fastlogit.fit_path((X + 50) * units, y, strengths=10),
    )
    np.testing.assert_allclose(rescaled.coef * units, path.coef, atol=1e-7)


def test_given_strengths_keep_their_order_and_factors_free_a_column():
    X, y = draw(6, 400, 3)
    path = fastlogit.fit_path(
        X, y, strengths=[1, 1e4, 20], standardize=False, penalty_factors=[0, 1, 2]
    )
    for strength, model in zip([1, 1e4, 20], path, strict=True):
        assert_optimal(model, X, y, l1=strength * np.arange(3))


@pytest.mark.parametrize(
    "options",
    [{"l1_ratio": 2}, {"strengths": 0}, {"strengths": [-1.0]}, {"l2": 1}, {"penalty_factors": 0}],
)
def test_bad_path_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        fastlogit.fit_path(*draw(0, 50, 2), **options)


@pytest.mark.parametrize(
    ("classes", "scoring"),
    [(2, "neg_log_loss"), (3, "neg_log_loss"), (3, "accuracy"), (2, "roc_auc")],
)
def test_scores_agree_with_scikit_learn(classes, scoring):
    X, y = draw(7, 300, 12, classes)
    strengths, folds = [300, 10, 0.1], KFold(4, shuffle=True, random_state=0)
    result = fastlogit.fit_cv(
        X, y, folds=folds, strengths=strengths, scoring=scoring, standardize=False
    )
    estimators = [
        # A fold has three quarters of the rows, and so of the penalty.
        LogisticRegression(C=1 / (0.75 * s), solver="newton-cholesky", tol=1e-10)
        for s in strengths
    ]
    expected = np.transpose(
        [cross_val_score(e, X, y, cv=folds, scoring=scoring) for e in estimators]
    )
    np.testing.assert_allclose(result.scores, expected, rtol=1e-6)
    best = expected.mean(axis=0).argmax()
    assert result.strength == strengths[best]
    refit = estimators[best].set_params(C=1 / strengths[best]).fit(X, y)
    np.testing.assert_allclose(result.model.coef, refit.coef_, atol=1e-6)


def test_a_scoring_function_with_groups():
    X, y = draw(8, 200, 4)
    options = {"folds": GroupKFold(3), "groups": np.arange(200) // 10, "strengths": 4}
    custom = fastlogit.fit_cv(
        X, y, scoring=lambda m, X, y: -log_loss(y, m.predict_proba(X)), **options
    )
    np.testing.assert_allclose(custom.scores, fastlogit.fit_cv(X, y, **options).scores)


@pytest.mark.parametrize(("n", "p"), [(120, 60), (30_000, 5)])
def test_default_strengths_reach_the_best(n, p):
    result = fastlogit.fit_cv(*draw(9, n, p))
    means = result.scores.mean(axis=0)
    assert means[0] < means.max() - 0.05
    assert means[-2] > means[-1] - 1e-6


def test_a_class_missing_from_a_fold_warns():
    X, y = draw(10, 150, 3)
    y[-5:] = 2
    with pytest.warns(UserWarning, match="fold 2 lack the class 2"):
        result = fastlogit.fit_cv(X, y, folds=KFold(3), strengths=[10, 1])
    assert (result.scores > -1.5).all()
