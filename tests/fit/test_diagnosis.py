"""Rank and separation, on every storage and at any width. The answers hold by construction."""

import numpy as np
import pytest
from helpers import assert_close, draw_labels
from numpy.testing import assert_allclose
from scipy import sparse

import fastlogit
from fastlogit import reference
from fastlogit._diagnosis import null_space

each_storage = pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, sparse.csr_array])


def healthy(n, classes=2):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, 3))
    return rng, X, draw_labels(rng, X @ rng.normal(0, 0.5, (3, classes)))


def separated(X, y, **options):
    with pytest.warns(fastlogit.SeparationWarning) as caught:
        model = fastlogit.fit(X, y, **options)
    assert model.status == "separated"
    assert all(name in str(caught[0].message) for name in model.separating)
    return model


@each_storage
@pytest.mark.parametrize("n", [200, 300_000])
@pytest.mark.parametrize(("error", "aliased"), [(0, ("x3",)), (1e-8, ("x3",)), (1e-5, ())])
def test_the_rank_verdict_is_the_same_on_every_storage_and_size(store, n, error, aliased, recwarn):
    rng, X, y = healthy(n)
    X = np.column_stack([X, X @ [0.1, 0.7, -1.3] + 0.3 + error * rng.normal(size=n)])
    model = fastlogit.fit(store(X), y)
    assert (model.aliased, model.converged, len(recwarn)) == (aliased, True, len(aliased))


def test_a_relation_through_a_nearly_aliased_column_is_found():
    rng, X, y = healthy(500)
    near = X[:, 0] + 2.0**-18 * rng.normal(size=500)
    with pytest.warns(fastlogit.RankWarning):
        assert fastlogit.fit(np.column_stack([X, near, near - X[:, 0]]), y).aliased == ("x4",)


@each_storage
def test_a_large_mean_keeps_its_digits(store):
    _, X, y = healthy(2000)
    X = np.round(X * 1024) / 1024
    model = fastlogit.fit(store(X + np.array([2.0**32, 0, 0])), y, covariance="classical")
    coef, intercept = reference.newton(X, y)
    assert_close(model.coef, coef, 1e-7)
    errors = np.sqrt(np.linalg.inv(reference.hessian(X, y, coef, intercept)).diagonal())
    assert_allclose(model.summary().std_error[0, 1:], errors[1:], 1e-6)


def many_levels(n_levels):
    """Each level has both classes."""
    level = np.arange(6 * n_levels) % n_levels
    y = (np.arange(len(level)) // n_levels <= level % 4).astype(int)
    return sparse.eye_array(n_levels, format="csr")[level], y, level


def test_a_dummy_trap_is_found_among_more_columns_than_can_be_factorised():
    X, y, level = many_levels(20_000)
    with pytest.warns(fastlogit.RankWarning):
        model = fastlogit.fit(X, y)
    assert (model.aliased, model.converged) == (("x19999",), True)
    assert_allclose(model.predict_proba(X)[:, 1], (1 + level % 4) / 6, atol=2e-3)


def test_too_many_aliased_columns_to_name_is_a_warning(monkeypatch):
    monkeypatch.setattr(null_space, "MAX_FACTORING_TIME", 1e4)
    X, y, level = many_levels(100)
    with pytest.warns(fastlogit.RankWarning, match="too many"):
        model = fastlogit.fit(sparse.hstack([X, X], "csr"), y)
    assert model.converged
    assert_allclose(
        model.predict_proba(sparse.hstack([X, X]))[:, 1], (1 + level % 4) / 6, atol=2e-3
    )


def test_separated_levels_are_named_among_more_than_can_be_factorised():
    X, y, level = many_levels(20_000)
    y[level == 5], y[level == 700] = 1, 0
    model = separated(X[:, :-1], y)
    assert model.separating == ("x5", "x700")
    expected = np.bincount(level, y)[level] / 6
    assert_allclose(model.predict_proba(X[:, :-1])[:, 1], expected, atol=2e-3)


def test_a_separated_baseline_moves_every_level_of_a_wide_factor():
    X, y, level = many_levels(8000)
    y[level == 7999] = 1
    assert len(separated(X[:, :-1], y).separating) == 7999


@each_storage
def test_a_flag_on_a_row_that_is_already_fitted_is_found(store):
    """Nothing pushes its coefficient, so the coefficients themselves do not show it."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    y = 2 * x > rng.logistic(size=400)
    x[0], y[0] = 1e4, True
    assert separated(store(np.column_stack([x, np.arange(400) == 0])), y).separating == ("x1",)


def test_a_bound_can_rule_separation_out():
    _, X, y = healthy(300)
    X = np.column_stack([X, (y == 1) & (np.arange(300) < 20)])
    upper, lower = np.array([np.inf] * 3 + [0.0]), np.array([-np.inf] * 3 + [0.0])
    assert fastlogit.fit(X, y, bounds=(None, upper)).converged
    assert separated(X, y, bounds=(lower, None)).separating == ("x3",)


@pytest.mark.parametrize("reference_class", [None, 0, 1])
@pytest.mark.parametrize("errors", [{"covariance": "classical"}, {"covariance": "robust"}])
def test_the_other_terms_have_the_errors_of_the_rows_that_are_left(reference_class, errors):
    _, X, y = healthy(600, classes=3)
    flag = np.isin(np.arange(600), np.flatnonzero(y == 1)[:4])
    summary = separated(
        np.column_stack([X, flag]), y, reference=reference_class, **errors
    ).summary()
    expected = fastlogit.fit(X[~flag], y[~flag], reference=reference_class, **errors).summary()
    assert_allclose(summary.coef[:, :4], expected.coef, atol=1e-7)
    assert_allclose(summary.std_error[:, :4], expected.std_error, 1e-6)
    assert np.isnan(summary.std_error[:, 4]).all()
    assert summary.coef[0 if reference_class == 1 else 1, 4] == (
        -np.inf if reference_class == 1 else np.inf
    )


@pytest.mark.usefixtures("sources_stay_apart")
def test_a_stream_is_diagnosed_as_its_rows_are():
    _, X, y = healthy(3000)
    X, clusters = np.column_stack([X, (y == 1) & (np.arange(3000) > 2990)]), np.arange(3000) % 50
    batches = [(X[i::3], y[i::3], {"clusters": clusters[i::3]}) for i in range(3)]
    with pytest.warns(fastlogit.SeparationWarning, match="by x3:"):
        summary = fastlogit.fit_stream(lambda: batches).summary()
    rest = X[:, 3] == 0
    expected = fastlogit.fit(X[rest, :3], y[rest], clusters=clusters[rest]).summary()
    assert_allclose(summary.std_error[:, :4], expected.std_error, 1e-6)
