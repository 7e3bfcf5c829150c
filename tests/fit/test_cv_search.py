"""Cross-validation's folds, grid and scorers."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_arguments
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import log_loss, make_scorer, roc_auc_score
from sklearn.model_selection import GroupKFold, KFold

import fastlogit

X, Y = fit_arguments().values()


def test_folds_do_not_follow_the_order_of_the_rows():
    arms = np.tile(np.arange(5), 40)
    wins = np.random.default_rng(2).binomial(20, expit(arms - 2))
    table = pd.DataFrame({"arm": pd.Categorical(arms)})
    found, again = (
        fastlogit.fit_cv(table, fastlogit.Counts(np.column_stack([20 - wins, wins])))
        for _ in range(2)
    )
    observed = wins.reshape(40, 5).mean(axis=0) / 20
    assert_allclose(found.model.predict_proba(table[:5])[:, 1], observed, atol=0.03)
    np.testing.assert_array_equal(found.scores, again.scores)


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
@pytest.mark.parametrize("seed", range(4))
def test_the_default_grid_reaches_columns_in_small_units(l1_ratio, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1000, 5))
    y = rng.logistic(size=1000) < X @ [0.5, 1, -1, 1, 0]
    X[:, 0] *= 1e7
    found, known = (
        fastlogit.fit_cv(X, y, l1_ratio, standardize=False, **grid)
        for grid in ({}, {"strengths": [1.0]})
    )
    assert found.scores.mean(axis=0).max() > known.scores.mean() - 0.002
    assert_allclose(np.diff(np.log(found.strengths), 2), 0, atol=1e-9)


def test_the_default_grid_goes_on_while_its_best_is_at_an_end():
    X = np.random.default_rng(0).normal(size=(40, 60)) + np.arange(40)[:, None] % 2 * 3
    found = fastlogit.fit_cv(X, np.arange(40) % 2, l1_ratio=1.0)
    assert len(found.strengths) > 25
    assert found.scores.mean(axis=0).max() > found.scores[:, :25].mean(axis=0).max()
    assert len(fastlogit.fit_cv(X, np.arange(40) % 2, 1.0, strengths=25).strengths) == 25


def test_the_simplest_model_within_one_error():
    found = fastlogit.fit_cv(X, Y, l1_ratio=1.0)
    means, best = found.scores.mean(axis=0), found.scores.mean(axis=0).argmax()
    floor = means[best] - found.scores[:, best].std(ddof=1) / np.sqrt(5)
    assert found.strength_1se == found.strengths[means >= floor].max() > found.strength
    again = fastlogit.fit(X, Y, l1=found.strength_1se, standardize=True)
    assert_allclose(found.model_1se.coef, again.coef, atol=1e-6)


@pytest.mark.parametrize("bounds", [(0, None), (None, 0), ([0.2, -9, -9, -9], None)])
def test_the_first_strength_respects_bounds(bounds):
    path = fastlogit.fit_path(X, Y, strengths=2, bounds=bounds, standardize=False)
    nearest = np.clip(
        np.zeros(4),
        *(b if b is not None else s * np.inf for b, s in zip(bounds, (-1, 1), strict=True)),
    )
    assert_allclose(path.coef[0, 0], nearest, atol=1e-9)
    below = fastlogit.fit(X, Y, l1=0.99 * path.strengths[0], bounds=bounds)
    assert abs(below.coef[0] - nearest).max() > 1e-5


def test_a_function_gets_the_offset_and_the_weights():
    def scoring(model, X, y, offset, sample_weight):
        assert list(X) == [0, 1, 2, 3]
        return -log_loss(y, model.predict_proba(X, offset), sample_weight=sample_weight)

    X, y, weights, offset = fit_arguments(extras=True).values()
    table = pd.DataFrame(X).assign(y=y, w=weights, o=offset).mask(np.eye(400, 7, dtype=bool))
    options = {"weights": "w", "offset": "o", "strengths": [30, 3], "missing": "drop"}
    expected = fastlogit.fit_cv(table, "y", **options).scores
    assert_allclose(fastlogit.fit_cv(table, "y", scoring=scoring, **options).scores, expected)
    with pytest.raises(TypeError, match="keyword `offset`"):
        fastlogit.fit_cv(table, "y", scoring=lambda model, X, y: 0, **options)
    for unweighted in (lambda model, X, y, offset: 0, make_scorer(lambda y, predicted: 0)):
        with pytest.warns(UserWarning, match="unweighted"):
            fastlogit.fit_cv(table, "y", scoring=unweighted, **options)


def test_given_folds_index_the_rows_before_any_is_dropped():
    holed, folds = np.where(np.arange(400)[:, None] < 100, np.nan, X), [*KFold(2).split(X)]
    found = fastlogit.fit_cv(holed, Y, 0.0, folds, strengths=[1], missing="drop")
    shifted = [[rows[rows >= 100] - 100 for rows in fold] for fold in folds]
    assert_allclose(
        found.scores, fastlogit.fit_cv(X[100:], Y[100:], 0.0, shifted, strengths=[1]).scores
    )


def test_groups_by_name():
    table = pd.DataFrame({"x": X[:, 0], "y": Y, "a": np.arange(400) % 3, "b": np.arange(400) % 2})
    found = fastlogit.fit_cv(table, "y", 0.0, GroupKFold(3), groups=["a", "b"], strengths=[1])
    folds = GroupKFold(3).split(X, groups=2 * table.a + table.b)
    assert_allclose(found.scores, fastlogit.fit_cv(X[:, :1], Y, 0.0, folds, strengths=[1]).scores)


@pytest.mark.parametrize(
    ("classes", "scoring"), [(2, "roc_auc"), (2, "neg_brier_score"), (3, "roc_auc_ovr")]
)
def test_metrics_follow_an_ordered_outcome(classes, scoring):
    X, y = fit_arguments(classes=classes).values()
    ordered = pd.Categorical.from_codes(y, ["low", "high", "extreme"][:classes], ordered=True)
    found, expected = (
        fastlogit.fit_cv(X, labels, strengths=[1], scoring=scoring).scores
        for labels in (ordered, y)
    )
    assert_allclose(found, expected)


def test_the_estimator_scores_with_its_real_parameters():
    seen = set()

    def scoring(estimator, X, y):
        seen.add((estimator.C, estimator.l1_ratio, estimator.fit_intercept))
        return roc_auc_score(y, estimator.decision_function(X))

    fastlogit.LogisticRegressionCV(
        Cs=[0.1, 5], l1_ratios=[0, 0.5], scoring=scoring, fit_intercept=False
    ).fit(X, Y)
    assert seen == {(C, ratio, False) for C in (0.1, 5) for ratio in (0, 0.5)}
