"""What a weight stands for decides the errors."""

import numpy as np
import pytest
import statsmodels.api as sm
from helpers import fit_arguments
from numpy.testing import assert_allclose

import fastlogit

X, Y = fit_arguments().values()
SURVEY = np.random.default_rng(1).uniform(500, 9000, len(Y))


def by_stream(X, y, **options):
    per_row = {
        name: options.pop(name) for name in ("weights", "sampling_weights") if name in options
    }
    halves = slice(0, 200), slice(200, None)
    batches = [(X[h], y[h], {name: own[h] for name, own in per_row.items()}) for h in halves]
    return fastlogit.fit_stream(lambda: batches, **options)


@pytest.fixture(params=["fit", "many", "stream"])
def fit(request, sources_stay_apart):
    return {
        "fit": fastlogit.fit,
        "many": lambda X, y, **options: fastlogit.fit_many(X, y[None], **options)[0],
        "stream": by_stream,
    }[request.param]


def sandwich_errors(X, y, weights):
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), var_weights=weights)
    return peer.fit(cov_type="HC0", tol=1e-13).bse


@pytest.mark.parametrize(
    ("options", "n"),
    [
        ({"sampling_weights": SURVEY.round()}, len(Y)),
        ({"weights": SURVEY, "covariance": "robust"}, SURVEY.sum()),
    ],
)
def test_a_sampled_row_is_one_observation(fit, options, n):
    summary = fit(X, Y, **options).summary()
    assert_allclose(summary.std_error[0], sandwich_errors(X, Y, next(iter(options.values()))), 1e-6)
    assert_allclose([summary.n, summary.aic, summary.bic], [n, np.nan, np.nan])


@pytest.mark.parametrize(
    "options", [{"weights": SURVEY}, {"sampling_weights": SURVEY.round()}, {"class_weight": {1: 5}}]
)
def test_classical_errors_need_frequencies(fit, options):
    with pytest.raises(ValueError, match="sampling_weights"):
        fit(X, Y, covariance="classical", **options)
    assert "classical" not in str(fit(X, Y, **options).summary())


def test_class_weights_count_nothing_beside_frequencies(fit):
    copies = 1 + np.arange(len(Y)) % 3
    model = fit(X, Y, weights=copies, class_weight={1: 5}, covariance="robust")
    y = Y.repeat(copies)
    expected = sandwich_errors(X.repeat(copies, axis=0), y, 1 + 4 * y)
    assert_allclose(model.summary().std_error[0], expected, 1e-6)


def test_class_weights_of_counts():
    counts = np.random.default_rng(2).integers(0, 4, (len(Y), 2))
    model = fastlogit.fit(X, fastlogit.Counts(counts), class_weight={1: 5}, covariance="robust")
    rows, y = np.nonzero(counts)
    rows, y = rows.repeat(counts[rows, y]), y.repeat(counts[rows, y])
    assert_allclose(model.summary().std_error[0], sandwich_errors(X[rows], y, 1 + 4 * y), 1e-6)


def test_the_two_kinds_of_weight_exclude_each_other(fit):
    with pytest.raises(ValueError, match="cannot both be given"):
        fit(X, Y, weights=SURVEY, sampling_weights=SURVEY)


def test_the_estimator_takes_the_advice_of_its_summary():
    estimator = fastlogit.LogisticRegression(C=np.inf)
    assert 'covariance="robust"' in str(estimator.fit(X, Y, SURVEY).model_.summary())
    summary = estimator.set_params(covariance="robust").fit(X, Y, SURVEY).model_.summary()
    assert_allclose(summary.std_error[0], sandwich_errors(X, Y, SURVEY), 1e-6)
    with pytest.warns(fastlogit.SeparationWarning, match=r"penalty \(C=1\), or remove"):
        estimator.fit(X, X[:, 0] > 0)
