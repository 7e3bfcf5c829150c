"""Errors against statsmodels, and against the same data in another form."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
from helpers import fit_arguments
from numpy.testing import assert_allclose

import fastlogit
from fastlogit._data import design, memory
from fastlogit._inference.scores import ClusterScores

ROWS = 400
GROUPS = np.random.default_rng(0).integers(40, size=ROWS)
KINDS = {
    "classical": ({"covariance": "classical"}, {}),
    "robust": ({"covariance": "robust"}, {"cov_type": "HC0"}),
    "clustered": (
        {"clusters": GROUPS},
        {"cov_type": "cluster", "cov_kwds": {"groups": GROUPS, "use_correction": False}},
    ),
}


def expected_covariance(model, kind):
    result = model.fit(disp=0, tol=1e-12, **KINDS[kind][1])
    return np.asarray(result.cov_params()) * (40 / 39 if kind == "clustered" else 1)


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch):
    monkeypatch.setattr(design, "CHUNK_ITEMS", 500)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("store", [np.array, np.asfortranarray, scipy.sparse.csr_array, np.float32])
def test_binary(kind, store):
    X, y = fit_arguments().values()
    X, offset = X.astype(np.float32).astype(float), np.sin(np.arange(ROWS))
    model = fastlogit.fit(store(X), y, offset=offset, **KINDS[kind][0])
    expected = expected_covariance(sm.Logit(y, sm.add_constant(X), offset=offset), kind)
    assert_allclose(model.covariance, expected, rtol=1e-6, atol=1e-10)


@pytest.mark.parametrize("kind", KINDS)
def test_multinomial(kind):
    X, y = fit_arguments(classes=3).values()
    model = fastlogit.fit(X, y, reference=0, **KINDS[kind][0])
    expected = expected_covariance(sm.MNLogit(y, sm.add_constant(X)), kind)
    assert_allclose(model.covariance[5:, 5:], expected, rtol=1e-6, atol=1e-10)
    assert np.isnan(model.covariance[:5]).all()


@pytest.mark.parametrize("kind", KINDS)
def test_table_with_levels_and_awkward_units(kind):
    X, y = fit_arguments().values()
    level = np.array(list("abc"))[np.arange(ROWS) % 3]
    table = pd.DataFrame({"level": level, "year": 1e6 + X[:, 0], "tiny": 1e-9 * X[:, 1]})
    plain = np.column_stack([np.ones(ROWS), level == "b", level == "c", X[:, :2]])
    units = np.diag([1, 1, 1, 1, 1e9])
    units[0, 3] = -1e6
    expected = units @ expected_covariance(sm.Logit(y, plain), kind) @ units.T
    assert_allclose(fastlogit.fit(table, y, **KINDS[kind][0]).covariance, expected, rtol=1e-5)


def test_terms_that_are_not_estimated():
    X, y = fit_arguments().values()
    with pytest.warns(fastlogit.RankWarning):
        model = fastlogit.fit(np.c_[X, X[:, 0] - X[:, 1]], y, intercept=False, covariance="robust")
    summary, expected = model.summary(), sm.Logit(y, X).fit(disp=0, cov_type="HC0")
    assert_allclose(summary.std_error[0], [np.nan, *expected.bse, np.nan], rtol=1e-6)
    assert_allclose(summary.aic, expected.aic)
    assert "x4" in summary.notes[0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("classes", [2, 3])
def test_weights_and_counts_equal_repeated_rows(kind, classes):
    X, _ = fit_arguments().values()
    counts = np.random.default_rng(1).integers(3, size=(ROWS, classes))
    counts[GROUPS == 7] = 0
    rows, labels = np.indices(counts.shape).reshape(2, -1)

    def summary(rows, y, **options):
        options |= {"clusters": GROUPS[rows]} if kind == "clustered" else {"covariance": kind}
        return fastlogit.fit(X[rows], y, **options).summary()

    repeated = summary(rows.repeat(counts.ravel()), labels.repeat(counts.ravel()))
    for other in (
        summary(rows, labels, weights=counts.ravel()),
        summary(slice(None), fastlogit.Counts(counts)),
    ):
        assert_allclose(other.std_error, repeated.std_error, rtol=1e-6)
        assert_allclose(other.bic, repeated.bic)


def test_sampling_weights_take_one_cluster_for_each_row():
    X, y = fit_arguments().values()
    weights = np.random.default_rng(2).uniform(1, 9, ROWS)
    model = fastlogit.fit(X, y, weights=weights, clusters=np.arange(ROWS))
    glm = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), var_weights=weights)
    expected = glm.fit(cov_type="HC0", tol=1e-12).cov_params() * ROWS / (ROWS - 1)
    assert_allclose(model.covariance, expected, rtol=1e-6)


def test_fractional_response():
    X, _ = fit_arguments().values()
    y = np.random.default_rng(3).uniform(size=ROWS)
    expected = sm.GLM(y, sm.add_constant(X), sm.families.Binomial()).fit(cov_type="HC0", tol=1e-12)
    summary = fastlogit.fit(X, y, covariance="robust").summary()
    assert_allclose(summary.std_error[0], expected.bse, rtol=1e-6)
    assert_allclose(summary.deviance, expected.deviance)


def test_clusters_merge_across_batches_by_label():
    def scores(labels, values):
        return ClusterScores(np.array(labels, str), np.array(values, float).reshape(-1, 1, 1))

    total = scores(["b", "d"], [1, 2])
    for other in (scores(["aa", "d"], [10, 20]), scores(["b"], [100]), scores([], [])):
        total += other
    assert dict(zip(total.labels, total.sums.ravel(), strict=True)) == {"aa": 10, "b": 101, "d": 22}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clusters": GROUPS, "covariance": "classical"}, "cannot be"),
        ({"clusters": GROUPS[1:]}, "clusters has 399"),
        ({"clusters": np.zeros(ROWS)}, "only one group"),
        ({"clusters": np.where(GROUPS, GROUPS, np.nan)}, "missing"),
    ],
)
def test_bad_clusters(options, message):
    with pytest.raises(ValueError, match=message):
        fastlogit.fit(**fit_arguments(), **options)


def test_a_covariance_too_large_is_refused_before_the_fit(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 1e9)
    X, y = scipy.sparse.eye_array(20_000, format="csr"), np.arange(20_000) % 2
    with pytest.raises(MemoryError, match="without covariance"):
        fastlogit.fit(X, y, covariance="classical", callback=pytest.fail)


def nearly_dependent(kind):
    """(X, sound columns, M), where [1, X] M = [1, sound columns]."""
    rng, mixing = np.random.default_rng(0), np.eye(4)
    sound = rng.integers(-15, 16, (ROWS, 3)) / 8
    X = sound.copy()
    if kind == "twins":
        X[:, 1] = sound[:, 0] + sound[:, 1] / 2**21
        mixing[1:3, 2] = -(2**21), 2**21
    elif kind == "powers":
        year = 2000 + 8 * sound[:, 0]
        X, sound = year[:, None] ** [1, 2, 3], sound[:, [0]] ** [1, 2, 3]
        for power in range(1, 4):
            mixing[: power + 1, power] = np.polynomial.polynomial.polypow([-250, 1 / 8], power)
    return X, sound, mixing


def fit_model(model, X, y, options):
    if model == "ordinal":
        return fastlogit.fit_ordinal(X, y, **options)
    if model == "conditional":
        return fastlogit.fit_conditional(X, y > 0, np.arange(ROWS) // 10, **options)
    if model == "stream":
        parts = [(X[i : i + 50], y[i : i + 50] > 0) for i in range(0, ROWS, 50)]
        return fastlogit.fit_stream(lambda: iter(parts), **options)
    if model == "sparse":
        X = scipy.sparse.csr_array(X)
    return fastlogit.fit(X, y if model == "multinomial" else y > 0, **options)


@pytest.mark.parametrize("errors", ["classical", "robust"])
@pytest.mark.parametrize("kind", ["twins", "powers"])
@pytest.mark.parametrize(
    "model", ["binary", "sparse", "stream", "multinomial", "ordinal", "conditional"]
)
def test_nearly_dependent_columns_keep_their_digits(model, kind, errors):
    X, sound, mixing = nearly_dependent(kind)
    y = np.digitize(sound[:, 0] + np.random.default_rng(1).logistic(size=ROWS), [-0.5, 1])
    found, healthy = (fit_model(model, own, y, {"covariance": errors}) for own in (X, sound))
    slopes = (
        healthy.covariance[-3:, -3:] if model != "multinomial" else healthy.covariance[1:4, 1:4]
    )
    expected = np.sqrt(np.diag(mixing[1:, 1:] @ slopes @ mixing[1:, 1:].T))
    assert_allclose(found.summary().std_error[0, -3:], expected, 1e-6)


@pytest.mark.parametrize("firth", [False, True])
def test_a_row_of_codes_for_missing_in_two_columns(firth):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3))
    y = X[:, 0] + X[:, 1] > rng.logistic(size=60)
    X[0, :2], y[0] = 99999999, False  # Against the slopes, so that the row keeps some curvature.
    model = fastlogit.fit(X, y, firth=firth, covariance="classical")
    A = sm.add_constant(X)
    scores = A @ np.append(model.intercept, model.coef)
    R = np.linalg.qr(A / (2 * np.cosh(scores / 2))[:, None], "r")
    assert_allclose(model.summary().std_error[0], np.linalg.norm(np.linalg.inv(R), axis=1), 1e-5)
