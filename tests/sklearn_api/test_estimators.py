import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn
from oracles import draw
from scipy import sparse
from sklearn import exceptions, linear_model
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastlogit
from fastlogit import LogisticRegression, LogisticRegressionCV

HAS_ALPHA = "alpha" in linear_model.LogisticRegression().get_params()
EXACT = {"solver": "newton-cholesky", "tol": 1e-12}
# Each version of scikit-learn's own LogisticRegressionCV announces changes to its defaults.
with_their_cv = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([LogisticRegression(), LogisticRegressionCV()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("ours", [LogisticRegression, LogisticRegressionCV])
def test_same_parameters(ours):
    theirs = getattr(linear_model, ours.__name__)().get_params()
    added = {"unseen": "warn", "covariance": None, "multi_class": "auto"}
    kept = {"penalty": "deprecated", "n_jobs": None}
    assert ours().get_params() | {"max_iter": 100} == kept | theirs | added
    assert issubclass(ours, getattr(linear_model, ours.__name__))
    with pytest.raises(TypeError, match="unexpected keyword argument 'c'"):
        ours(c=1)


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
@pytest.mark.filterwarnings("ignore:Setting penalty=None")  # scikit-learn 1.8 says so of C=inf.
def test_same_optimum(classes, options):
    X, y = draw(0, 300, 5, classes)
    weights = np.random.default_rng(0).random(300)
    ours = LogisticRegression(**options).fit(X, y, weights)
    options = {"C": np.inf} if "penalty" in options else options
    theirs = linear_model.LogisticRegression(**options, solver="newton-cg", tol=1e-12)
    theirs.fit(X, y, weights)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_legacy_attributes": False},
        {"use_legacy_attributes": True, "l1_ratios": (0,)},
        {"l1_ratios": (0,), "scoring": "balanced_accuracy"},
        {"refit": False, "scoring": "neg_log_loss"},
        {"class_weight": "balanced", "fit_intercept": False},
    ],
)
@with_their_cv
def test_same_cross_validation(classes, options):
    X, y = draw(1, 200, 5, classes)
    y, weights = np.array(list("abc"))[y], np.random.default_rng(0).random(200)
    ours, theirs = (
        kind(Cs=4, cv=3, **EXACT, **options).fit(X, y, weights)
        for kind in (LogisticRegressionCV, linear_model.LogisticRegressionCV)
    )
    assert {name for name in vars(theirs) if name.endswith("_")} <= set(dir(ours))
    names = ["coef_", "intercept_", "C_", "Cs_", "scores_", "coefs_paths_"]
    for name in names + ["alpha_", "alphas_", "l1_ratio_", "l1_ratios_"] * HAS_ALPHA:
        got, expected = getattr(ours, name), getattr(theirs, name)
        if isinstance(expected, dict):
            assert list(got) == list(expected)
            got, expected = list(got.values()), list(expected.values())
        np.testing.assert_allclose(got, expected, atol=1e-5, strict=True)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))


@with_their_cv
def test_metadata_routing():
    X, y = draw(2, 200, 3)
    with sklearn.config_context(enable_metadata_routing=True):
        ours, theirs = (
            kind(Cs=3, cv=GroupKFold(3), use_legacy_attributes=False, **EXACT).fit(
                X, y, groups=np.arange(200) % 7
            )
            for kind in (LogisticRegressionCV, linear_model.LogisticRegressionCV)
        )
    np.testing.assert_allclose(ours.scores_, theirs.scores_)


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


@pytest.mark.skipif(not HAS_ALPHA, reason="scikit-learn 1.10 added alpha")
def test_alpha_is_the_strength():
    X, y = draw(5, 200, 4)
    for options in (
        {"alpha": 7.0},
        {"alpha": 0.0},
        {"alpha": 3, "l1_ratio": 1, "solver": "newton-cd"},
    ):
        ours, theirs = (
            kind(**EXACT | options).fit(X, y)
            for kind in (LogisticRegression, linear_model.LogisticRegression)
        )
        np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    for alphas in (3, [0.1, 30]):
        ours, theirs = (
            kind(alphas=alphas, scoring="neg_log_loss", **EXACT).fit(X, y)
            for kind in (LogisticRegressionCV, linear_model.LogisticRegressionCV)
        )
        np.testing.assert_allclose(ours.scores_, theirs.scores_, 1e-6)
        assert ours.alpha_ == theirs.alpha_
    for estimator in (LogisticRegression(alpha=2, C=3), LogisticRegressionCV(alphas=2, Cs=3)):
        with pytest.raises(ValueError, match="not both"):
            estimator.fit(X, y)


@pytest.mark.parametrize("options", [{}, {"class_weight": "balanced"}, {"l1_ratio": 1, "C": 0.1}])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_one_against_the_rest(options, storage):
    X, y = draw(6, 300, 5, 4)
    exact = {"solver": "saga", "max_iter": 10**5} if "l1_ratio" in options else {}
    theirs = OneVsRestClassifier(linear_model.LogisticRegression(**EXACT | exact, **options)).fit(
        X, y
    )
    ours = LogisticRegression(multi_class="ovr", **options).fit(storage(X), y)
    for method in ("predict_proba", "decision_function", "predict"):
        np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-5)
    assert ours.n_iter_.shape == (4,)
    with pytest.raises(ValueError, match="missing value.*row 3"):
        ours.fit(storage(np.where(np.arange(300)[:, None] == 3, np.nan, X)), y)


@pytest.mark.parametrize("refit", [True, False])
def test_one_against_the_rest_by_cross_validation(refit):
    X, y = draw(7, 200, 5, 3)
    grid, settings = [0.01, 1.0], {"cv": 3, "scoring": "neg_log_loss"}
    each = OneVsRestClassifier(linear_model.LogisticRegression(**EXACT))
    theirs = GridSearchCV(each, {"estimator__C": grid}, **settings).fit(X, y)
    ours = LogisticRegressionCV(
        Cs=grid, multi_class="ovr", refit=refit, use_legacy_attributes=False, **settings
    ).fit(X, y)
    np.testing.assert_allclose(ours.scores_.mean(axis=0)[0], theirs.cv_results_["mean_test_score"])
    np.testing.assert_allclose(
        ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6 if refit else 0.1
    )


def test_unshuffled_folds_on_sorted_classes():
    X, y = load_iris(return_X_y=True)
    for rows, count in ((slice(150), 3), (slice(100), 2)):
        with pytest.warns(UserWarning, match="lack the class"):
            ours = LogisticRegressionCV(Cs=2, cv=KFold(count), use_legacy_attributes=False)
            ours.fit(X[rows], y[rows])
        assert not ours.scores_.any()  # No fold has seen the class that it holds out.
        np.testing.assert_allclose(
            ours.coef_, LogisticRegression(C=1e-4).fit(X[rows], y[rows]).coef_
        )


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("multi_class", ["auto", "ovr"])
def test_bagging_with_a_rare_class(classes, multi_class):
    X, y = draw(8, 100, 3)
    y = y * (classes - 2)
    y[0] = classes - 1
    estimators = [
        LogisticRegression(multi_class=multi_class),
        linear_model.LogisticRegression(**EXACT | {"solver": "lbfgs", "max_iter": 9999}),
    ]
    ours, theirs = (BaggingClassifier(each, 12, random_state=0).fit(X, y) for each in estimators)
    assert any(0 not in rows for rows in ours.estimators_samples_)
    tolerance = 0.1 if multi_class == "ovr" else 1e-4  # Theirs is the softmax model.
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=tolerance)


@pytest.mark.parametrize(
    "form",
    [
        lambda y: np.array(["a", "bb"], object)[y],
        lambda y: pd.Series(np.array(["a", "bb"])[y]),
        lambda y: pd.Series(np.array(["a", "bb"])[y], dtype="category"),
        lambda y: pd.Series(y.astype(np.int8), dtype="category"),
        lambda y: y.astype(np.float32),
        lambda y: y.astype(bool).tolist(),
    ],
)
def test_predictions_keep_the_labels_dtype(form):
    X, y = draw(9, 100, 3)
    ours, theirs = (
        kind(**EXACT).fit(X, form(y)).predict(X)
        for kind in (LogisticRegression, linear_model.LogisticRegression)
    )
    np.testing.assert_array_equal(ours, theirs, strict=True)


def test_integer_column_names_are_positions():
    X, y = draw(10, 100, 3)
    estimator = LogisticRegression().fit(pd.DataFrame(X, columns=[2, 1, 0]), y)
    assert not hasattr(estimator, "feature_names_in_")
    np.testing.assert_allclose(estimator.predict_proba(pd.DataFrame(X)), estimator.predict_proba(X))


def test_categorical_columns_have_names_and_importances():
    X, y = draw(11, 400, 1, signal=0)
    table = pd.DataFrame({"kind": np.where(np.roll(y, 9) | y, "a", "b"), "noise": X[:, 0]})
    estimator = LogisticRegression().fit(table, y)
    assert estimator.coef_names_.tolist() == ["kind[a]", "kind[b]", "noise"]
    with pytest.raises(ValueError, match='importance_getter="column_importances_"'):
        SelectFromModel(LogisticRegression()).fit(table, y)
    selector = SelectFromModel(LogisticRegression(), importance_getter="column_importances_")
    assert selector.fit(table, y).get_feature_names_out().tolist() == ["kind"]


class Recorder:
    def __init__(self, stop_after=None):
        self.events, self.estimators, self.stop_after = [], [], stop_after

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append("begin")

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.events.append("end")
        if fitted_estimator is not None and context.parent is not None:
            self.estimators.append(fitted_estimator)
        return len(self.estimators) == self.stop_after


@pytest.mark.skipif(sklearn.__version__.startswith("1.8"), reason="it has no callbacks")
@pytest.mark.parametrize(("p", "l1_ratio"), [(4, 0), (3000, 1)])
def test_callbacks_see_each_iteration(p, l1_ratio):
    from sklearn import callback

    kind = type("Own", (Recorder, callback.FitCallback), {})
    X, y = draw(12, 200, p)
    estimator = LogisticRegression(l1_ratio=l1_ratio).set_callbacks(seen := kind()).fit(X, y)
    tasks = ["begin", "end"] * (1 + estimator.n_iter_[0])
    assert seen.events == ["setup", "begin", *tasks, "end", "teardown"]
    losses = [log_loss(y, each.predict_proba(X)) for each in seen.estimators]
    assert losses[0] > losses[-2] == pytest.approx(log_loss(y, estimator.predict_proba(X)), 1e-3)

    estimator.set_callbacks(seen := kind(stop_after=2)).fit(X, y)
    assert estimator.n_iter_ == 2
    np.testing.assert_array_equal(estimator.coef_, seen.estimators[-1].coef_)


def test_the_patch_can_be_undone():
    theirs = linear_model.LogisticRegression()
    for _ in range(2):
        fastlogit.patch_sklearn()
    try:
        assert linear_model.LogisticRegressionCV is LogisticRegressionCV
        assert type(pickle.loads(pickle.dumps(theirs))) is type(theirs)
    finally:
        fastlogit.unpatch_sklearn()
    assert linear_model.LogisticRegression is type(theirs)


def test_a_script_runs_under_the_patch(tmp_path):
    (tmp_path / "beside.py").write_text("from sklearn.linear_model import LogisticRegression")
    (tmp_path / "script.py").write_text(
        "import sys, beside\nprint(__name__, beside.LogisticRegression.__module__, sys.argv[1:])\n"
        "sys.exit(3)"
    )
    command = [sys.executable, "-m", "fastlogit", tmp_path / "script.py", "-x"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path.parent)
    assert result.stdout.split() == ["__main__", LogisticRegression.__module__, "['-x']"]
    assert result.returncode == 3
