"""Libraries that take scikit-learn's estimators get the same answers from ours."""

import numpy as np
import pandas as pd
import pytest
from helpers import run_python
from numpy.testing import assert_allclose, assert_array_equal
from oracles import draw
from sklearn import linear_model
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastlogit

pytestmark = [pytest.mark.clients, pytest.mark.filterwarnings("ignore")]
EXACT = {"solver": "newton-cholesky", "tol": 1e-12}


def both(name="LogisticRegression", **options):
    return [getattr(home, name)(**EXACT, **options) for home in (fastlogit, linear_model)]


@pytest.mark.parametrize("name", ["LogisticRegression", "LogisticRegressionCV"])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"solver": "liblinear"},
        {"solver": "newton-cholesky"},
        {"multi_class": "ovr"},
        {"multi_class": "multinomial"},
    ],
)
def test_skl2onnx(name, classes, dtype, options):
    import onnxruntime
    import skl2onnx

    X, y = draw(0, 200, 4, classes)
    X, y = X.astype(dtype), np.array(list("abc"))[y]
    last = getattr(fastlogit, name)(**options)
    pipeline = make_pipeline(StandardScaler(), last).fit(X, y)
    for settings in [{id(last): {"zipmap": False}}] + [{}] * (dtype == np.float32):
        graph = skl2onnx.to_onnx(pipeline, X[:1], options=settings)
        labels, found = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"X": X})
        assert_allclose(pd.DataFrame(found), pipeline.predict_proba(X), atol=1e-5)
        assert_array_equal(labels, pipeline.predict(X))


@pytest.mark.parametrize("first", ["import skl2onnx", "pass", "fastlogit.patch_sklearn()"])
def test_skl2onnx_in_any_order_of_imports(first):
    code = f"""
import fastlogit, numpy as np
{first}
estimator = fastlogit.LogisticRegression().fit(np.eye(2), [0, 1])
import skl2onnx
graph = skl2onnx.to_onnx(estimator, np.eye(2, dtype="f"), options={{"raw_scores": False}}).graph
print(*(a.s.decode() for node in graph.node for a in node.attribute if a.name == "post_transform"))
"""
    assert run_python(code).strip() == "LOGISTIC"


@pytest.mark.parametrize("classes", [2, 3])
def test_shap(classes):
    import shap

    X, y = draw(1, 100, 4, classes)
    for explainer in (shap.LinearExplainer, shap.Explainer):
        ours, theirs = (explainer(each.fit(X, y), X)(X).values for each in both())
        assert_allclose(ours, theirs, atol=1e-6)


def treatment_study():
    X, treated = draw(2, 600, 4)
    return X, treated, 2 * treated + X[:, 0] + np.random.default_rng(0).normal(size=600)


@pytest.mark.parametrize("name", ["LogisticRegression", "LogisticRegressionCV"])
def test_econml(name):
    from econml.dml import LinearDML

    X, treated, outcome = treatment_study()
    ours, theirs = (
        LinearDML(
            model_y=linear_model.LinearRegression(),
            model_t=each,
            discrete_treatment=True,
            random_state=0,
        )
        .fit(outcome, treated, W=X)
        .ate()
        for each in both(name)
    )
    assert_allclose(ours, theirs, 1e-5)


def test_doubleml():
    import doubleml

    X, treated, outcome = treatment_study()
    data, effects = doubleml.DoubleMLData.from_arrays(X, outcome, treated), []
    rows = np.arange(600)
    for each in both():
        study = doubleml.DoubleMLIRM(data, linear_model.LinearRegression(), each)
        study.set_sample_splitting([(rows[:300], rows[300:]), (rows[300:], rows[:300])])
        effects.append(study.fit().coef)
    assert_allclose(*effects, 1e-5)


def test_cleanlab():
    from cleanlab.classification import CleanLearning

    X, y = draw(3, 300, 4, 3)
    options = {"seed": 0, "find_label_issues_kwargs": {"n_jobs": 1}}
    ours, theirs = (CleanLearning(each, **options).fit(X, y).predict_proba(X) for each in both())
    assert_allclose(ours, theirs, atol=1e-5)


CELLS = """
import celltypist, numpy as np
from sklearn.linear_model._logistic import LogisticRegression

rng = np.random.default_rng(0)
kinds = np.arange(300) % 3
counts = rng.poisson(rng.gamma(2, 2, (3, 40))[kinds])
X = np.log1p(counts / counts.sum(axis=1, keepdims=True) * 1e4)
model = celltypist.train(X, np.array(list("ABC"))[kinds], [f"g{j}" for j in range(40)])
theirs = LogisticRegression(solver="newton-cholesky", tol=1e-12)
theirs.fit(model.scaler.transform(X), kinds == 1)
print(abs(model.classifier.coef_[1] - theirs.coef_[0]).max())
"""


def test_celltypist_under_the_patch():
    assert (
        float(run_python("import fastlogit; fastlogit.patch_sklearn()" + CELLS).split()[-1]) < 1e-4
    )


@pytest.mark.parametrize("serialization", ["skops", "cloudpickle"])
def test_mlflow(tmp_path, serialization):
    import mlflow

    X, y = draw(4, 100, 2)
    table = pd.DataFrame({"x": X[:, 0], "kind": np.where(X[:, 1] > 0, "a", None)})
    estimator, folder = fastlogit.LogisticRegression().fit(table, y), str(tmp_path / "model")
    mlflow.sklearn.save_model(
        estimator,
        folder,
        serialization_format=serialization,
        skops_trusted_types=["fastlogit.LogisticRegression"],
        pip_requirements=[],
    )
    loaded = mlflow.sklearn.load_model(folder)
    assert_array_equal(loaded.predict_proba(table), estimator.predict_proba(table))
    assert_array_equal(mlflow.pyfunc.load_model(folder).predict(table), estimator.predict(table))
