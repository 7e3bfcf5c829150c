"""A coefficient means the same in every model, or is NaN."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit

import fastlogit

pytestmark = pytest.mark.filterwarnings("ignore::fastlogit.RankWarning")
NAN = np.nan


@pytest.fixture
def grades():
    """North has every grade, south lacks the baseline, and west lacks the last."""
    shares = {"A": 2, "B": 5, "C": 9}
    present = {"north": "ABC", "south": "BC", "west": "AB"}
    rows = [(g, k, i < shares[k]) for g in present for k in present[g] for i in range(10)]
    return pd.DataFrame(rows, columns=["region", "grade", "y"])


def reloaded(result):
    result.save(file := io.BytesIO())
    return fastlogit.load(file)


@pytest.mark.parametrize("copy", [lambda result: result, reloaded])
def test_groups_that_lack_a_level(grades, copy):
    models = copy(fastlogit.fit_many(grades, "y", "region", covariance="classical"))
    a, b, c = logit([0.2, 0.5, 0.9])
    assert_allclose(models.intercept[:, 0], [a, NAN, a])
    assert_allclose(models.coef[:, 0], [[b - a, c - a], [NAN, NAN], [b - a, NAN]])
    shares = grades.groupby("grade").y.transform("mean")
    assert_allclose(models.predict_proba(grades, "region")[:, 1], shares)

    south, west = copy(models[1]), copy(models[2])
    assert_allclose(south.predict_proba(grades[30:50])[:, 1], shares[30:50])
    assert np.isnan(south.summary().std_error).all() and np.isnan(south.covariance).all()
    assert_allclose(west.summary().std_error[0] ** 2, [1 / 1.6, 1 / 1.6 + 1 / 2.5, NAN])
    new = pd.DataFrame({"region": ["north", "west"], "grade": "C"})
    for call in (
        lambda: models.predict(new, "region"),
        lambda: models.predict(new),
        lambda: west.predict(new),
    ):
        with pytest.raises(ValueError, match="level 'C' in row .*has not seen"):
            call()
    assert_allclose(models.predict_proba(new, "region", unseen="zero")[:, 1], [0.9, 0.2])


def test_a_penalised_level_that_a_group_lacks(grades):
    models = fastlogit.fit_many(grades, "y", "region", l2=1)
    alone = fastlogit.fit(grades[30:50].drop(columns="region"), "y", l2=1)
    assert_allclose(models.coef[1, 0], [NAN, *alone.coef[0]], 1e-6)


def test_a_draw_that_lacks_the_baseline(grades):
    weights = np.array([np.ones(len(grades)), grades.grade != "A"])
    models = fastlogit.fit_many(grades[["grade"]], grades.y, weights=weights)
    assert np.isnan(models.coef[:, 0]).tolist() == [[False] * 2, [True] * 2]


def test_columns_that_only_one_group_aliases():
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(900, 4)), np.arange(900) // 300
    X[groups == 1, 0], X[groups == 2, 2] = 2020, X[groups == 2, 1]
    y = X[:, 1] > rng.logistic(size=900)
    models = fastlogit.fit_many(np.column_stack([X, 2 * X[:, 3]]), y, groups)
    unknown = np.isnan(np.column_stack([models.intercept, models.coef[:, 0]]))
    assert [np.flatnonzero(row).tolist() for row in unknown] == [[], [0, 1], [2, 3]]
    assert (models.coef[:, 0, 4] == 0).all()  # Every group drops it alike, as `fit` does.
    alone = fastlogit.fit(X[300:600, 1:], y[300:600])
    assert_allclose(models.coef[1, 0, 1:4], alone.coef[0], 1e-6)


def test_groups_of_several_columns(grades):
    grades["x"], grades["y"] = np.arange(len(grades)) % 2.0, np.arange(len(grades)) % 5 < 2
    grades.loc[[0, 1, 69], "x"] = NAN
    models = reloaded(fastlogit.fit_many(grades, "y", ["region", "grade"], l2=1, missing="drop"))
    assert models.groups.tolist() == list(grades.groupby(["region", "grade"]).groups)
    assert models.n_dropped.tolist() == [2, 0, 0, 0, 0, 0, 1]
    assert list(models.to_frame("polars").columns[:2]) == ["region", "grade"]
    alone = fastlogit.fit(grades[2:10][["x"]], grades.y[2:10], l2=1)
    found = models.predict_proba(grades[2:10], ["region", "grade"])
    assert_allclose(found, alone.predict_proba(grades[2:10]), 1e-6)


@pytest.mark.parametrize("is_shared", [True, False])
def test_each_model_drops_its_own_rows(is_shared):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3, 80, 2)), rng.integers(2, size=(3, 80)).astype(float)
    X[0, 5, 1] = y[1, 7] = y[1, 8] = NAN
    X = X[[0, 0, 0]] if is_shared else X
    models = fastlogit.fit_many(X[0] if is_shared else X, y, missing="drop")
    for model, own, labels in zip(models, X, y, strict=True):
        is_whole = ~np.isnan(own.sum(axis=1) + labels)
        assert model.n_dropped == 80 - is_whole.sum()
        assert_allclose(model.coef, fastlogit.fit(own[is_whole], labels[is_whole]).coef, 1e-6)
