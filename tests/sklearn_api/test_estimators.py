import numpy as np
import pandas as pd
import pytest
import sklearn
from oracles import draw
from sklearn import exceptions, linear_model
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastlogit import LogisticRegression, LogisticRegressionCV

EXACT = {"solver": "newton-cholesky", "tol": 1e-12}
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([LogisticRegression(), LogisticRegressionCV()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("ours", [LogisticRegression, LogisticRegressionCV])
def test_same_parameters(ours):
    theirs = getattr(linear_model, ours.__name__)().get_params()
    assert ours().get_params() | {"max_iter": 100} == theirs | {
        "unseen": "warn",
        "covariance": None,
    }


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"C": np.inf},
        {"penalty": None},
        {"class_weight": "balanced"},
        {"class_weight": {1: 3}},
        {"fit_intercept": False},
    ],
)
def test_same_optimum(classes, options):
    X, y = draw(0, 300, 5, classes)
    weights = np.random.default_rng(0).random(300)
    ours = LogisticRegression(**options).fit(X, y, weights)
    theirs = linear_model.LogisticRegression(**options, solver="newton-cg", tol=1e-12).fit(
        X, y, weights
    )
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_legacy_attributes": False},
        {"l1_ratios": (0,), "scoring": "balanced_accuracy"},
        {"refit": False, "scoring": "neg_log_loss"},
        {"class_weight": "balanced", "fit_intercept": False},
    ],
)
def test_same_cross_validation(classes, options):
    X, y = draw(1, 200, 5, classes)
    y, weights = np.array(list("abc"))[y], np.random.default_rng(0).random(200)
    ours, theirs = (
        kind(Cs=4, cv=3, **EXACT, **options).fit(X, y, weights)
        for kind in (LogisticRegressionCV, linear_model.LogisticRegressionCV)
    )
    for name in ("coef_", "intercept_", "C_", "Cs_", "scores_", "coefs_paths_"):
        got, expected = getattr(ours, name), getattr(theirs, name)
        if isinstance(expected, dict):
            assert list(got) == list(expected)
            got, expected = list(got.values()), list(expected.values())
        np.testing.assert_allclose(got, expected, atol=1e-5, strict=True)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))


def test_metadata_routing():
    X, y = draw(2, 200, 3)
    with sklearn.config_context(enable_metadata_routing=True):
        ours, theirs = (
            kind(Cs=3, cv=GroupKFold(3), **EXACT).fit(X, y, groups=np.arange(200) % 7)
            for kind in (LogisticRegressionCV, linear_model.LogisticRegressionCV)
        )
    np.testing.assert_allclose(ours.scores_[1], theirs.scores_[1])


def test_copied_settings_never_give_a_silently_worse_fit():
    X, y = draw(3, 300, 4)
    loose = LogisticRegression(tol=0.5, solver="saga").fit(X, y)
    np.testing.assert_array_equal(loose.coef_, LogisticRegression().fit(X, y).coef_)
    with pytest.warns(exceptions.ConvergenceWarning, match="max_iter=1"):
        LogisticRegression(max_iter=1).fit(X, y)


def test_predictions_come_from_assigned_attributes():
    estimator = LogisticRegression()
    estimator.coef_, estimator.intercept_, estimator.classes_ = [[np.log(3)]], [0.0], ["a", "b"]
    np.testing.assert_allclose(estimator.predict_proba([[1.0]]), [[0.25, 0.75]])
    assert estimator.predict([[-1.0]]).tolist() == ["a"]


@pytest.mark.parametrize("kind", [LogisticRegression, LogisticRegressionCV])
def test_inside_other_estimators(kind):
    X, y = draw(4, 400, 14, signal=3)
    X[:, 10:] = np.random.default_rng(0).standard_normal((400, 4))
    frame = pd.DataFrame(X).add_prefix("x")
    grid = {f"{kind.__name__.lower()}__fit_intercept": [True, False]}
    search = GridSearchCV(make_pipeline(StandardScaler(), kind()), grid, n_jobs=2, cv=2)
    assert search.fit(frame, y).best_score_ > 0.75
    assert CalibratedClassifierCV(kind(), cv=2).fit(frame, y).score(frame, y) > 0.75
    chosen = SelectFromModel(kind(), max_features=2).fit(frame, y).get_feature_names_out()
    assert set(chosen) < set(frame.columns[:10])
