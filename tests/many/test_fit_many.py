import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracles import draw, objective_of
from scipy import sparse

import fastlogit

OPTIONS = [
    {},
    {"l2": 1.0},
    {"l1": 2.0},
    {"l2": 1.0, "intercept": False},
    {"l2": 0.5, "reference": 0},
    {"bounds": (0.05, 1)},
    {"solver": "lbfgs", "tol": 1e-16},
]


def stacked(count=6, n=200, p=4, classes=2):
    return map(
        np.array, zip(*(draw(i, n, p, classes, signal=1) for i in range(count)), strict=True)
    )


def assert_same(model, expected, atol=1e-6):
    assert model.status == expected.status
    np.testing.assert_allclose(model.coef, expected.coef, atol=atol)
    np.testing.assert_allclose(model.intercept, expected.intercept, rtol=1e-6, atol=atol)
    assert model.objective == pytest.approx(expected.objective)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("classes", [2, 3])
def test_stacked_problems_equal_single_fits(options, classes):
    X, y = stacked(classes=classes)
    X[..., 0] += 2000
    rng = np.random.default_rng(0)
    weights, offset = rng.integers(0, 3, y.shape), rng.random((200, 3) if classes > 2 else 200)
    for extras in ({}, {"offset": offset}):
        models = fastlogit.fit_many(X, y, weights=weights, **extras, **options)
        for i, model in enumerate(models):
            expected = fastlogit.fit(X[i], y[i], weights=weights[i], **extras, **options)
            assert model.objective == pytest.approx(expected.objective, rel=1e-10)
            probabilities = expected.predict_proba(X[i], **extras)
            np.testing.assert_allclose(
                models.predict_proba(X, **extras)[i], probabilities, atol=1e-6
            )
            np.testing.assert_allclose(
                model.predict_proba(X[i], **extras), probabilities, atol=1e-6
            )


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("n", "p", "classes"), [(150, 3, 2), (30_000, 40, 2), (8000, 25, 3)])
def test_shared_x(store, n, p, classes):
    X, first = draw(0, n, p, classes)
    rng = np.random.default_rng(1)
    labels = np.array(
        [np.where(rng.random(n) < 0.2 * i, rng.integers(0, classes, n), first) for i in range(5)]
    )
    weights = rng.poisson(1, labels.shape)
    for y, w in ((labels, None), (first, weights)):
        models = fastlogit.fit_many(store(X), y, weights=w, l2=1)
        assert models.converged.all()
        for i, model in enumerate(models):
            own, weight = (y[i], np.ones(n)) if w is None else (y, w[i])
            best = fastlogit.fit(X, own, weights=weight, l2=1, solver="newton", tol=1e-14)
            assert objective_of(model, X, own, 1, weights=weight) < best.objective * (
                1 + min(1e-6, 0.01 / n)
            )
            np.testing.assert_array_equal(models.predict(X)[i], model.predict(X))
        alone = fastlogit.fit_many(store(X), y, weights=w, l2=1, threads=1)
        np.testing.assert_array_equal(alone.coef, models.coef)


def test_groups_of_uneven_size_from_a_column():
    X, y = draw(2, 30_000, 2)
    rng = np.random.default_rng(2)
    frame = pd.DataFrame(
        {
            "store": rng.choice(["c", "a", "b"], 30_000, p=[0.98, 0.005, 0.015]),
            "u": X[:, 0],
            "kind": np.where(X[:, 1] > 0, "p", "q"),
        }
    )
    models = fastlogit.fit_many(frame, y, groups="store")
    assert models.groups.tolist() == ["a", "b", "c"]
    probabilities = models.predict_proba(frame, groups="store")
    for group, model in zip(models.groups, models, strict=True):
        rows = (frame.store == group).to_numpy()
        expected = fastlogit.fit(frame[rows][["u", "kind"]], y[rows])
        assert_same(model, expected)
        np.testing.assert_allclose(
            probabilities[rows], expected.predict_proba(frame[rows]), atol=1e-6
        )
    table = models.to_frame()
    assert list(table) == ["group", "status", "objective", "intercept", "u", "kind[q]"]
    np.testing.assert_array_equal(table["kind[q]"], models.coef[:, 0, 1])
    with pytest.raises(ValueError, match="'z', for which there is no model"):
        models.predict(frame[:1], groups=["z"])


def test_bad_models_spoil_no_others():
    X, y = stacked(7)
    y, weights = y.astype(float), np.ones(y.shape)
    y[1], y[2], X[3, 5, 1], y[4, 9], weights[5, 0] = 1, X[2, :, 0] > 0, np.nan, np.nan, np.nan
    with pytest.warns(fastlogit.SeparationWarning, match="Of 7 models") as caught:
        models = fastlogit.fit_many(X, y, weights=weights)
    assert len(caught) == 1
    assert models.status.tolist() == [
        "converged",
        "one_class",
        "separated",
        *["invalid"] * 3,
        "converged",
    ]
    assert_same(models[6], fastlogit.fit(X[6], y[6]))
    predictions = models.predict(X[0])
    assert (predictions[1] == 1).all()
    assert predictions.mask.any(axis=1).tolist() == [False] * 3 + [True] * 3 + [False]


@pytest.mark.parametrize(
    "options",
    [
        {"covariance": "classical"},
        {"clusters": np.arange(200) // 4},
        {"firth": True, "covariance": "classical"},
    ],
)
def test_errors_survive_saving(options, tmp_path):
    X, y = stacked(3)
    fastlogit.fit_many(X, y, **options).save(tmp_path / "models")
    models = pickle.loads(pickle.dumps(fastlogit.load(tmp_path / "models")))
    for i, model in enumerate(models):
        expected = fastlogit.fit(X[i], y[i], **options)
        assert_same(model, expected)
        np.testing.assert_allclose(
            model.summary().std_error, expected.summary().std_error, rtol=1e-6
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X[0], y[0]), "groups, or a leading axis"),
        (lambda X, y: (X, y[:2]), "different numbers"),
        (lambda X, y: (X, y[:, :9]), "y must have shape"),
        (lambda X, y: (X[0], y[0], [1, 2]), "groups has 2"),
        (lambda X, y: (X, y, None, -np.ones(200)), "negative"),
    ],
)
def test_bad_shapes(change, message):
    with pytest.raises(ValueError, match=message):
        fastlogit.fit_many(*change(*stacked(3)))


def test_format_1_loads():
    models = fastlogit.load(Path(__file__).with_name("format_1.fastlogit"))  # Never rewrite it.
    assert models.groups.tolist() == ["a", "b"]
    proportions = [[1 / 4, 3 / 4], [1 / 2, 1 / 4]]
    np.testing.assert_allclose(models.predict_proba([[0], [1]])[..., 1], proportions)
    np.testing.assert_array_equal(models.gap, [np.nan, np.nan], strict=True)
    assert (models.separating, models[1].separating) == ({}, ())
    assert np.isnan(models[1].gap)
    assert "intercept" in str(models[1].summary())


def test_format_3_loads():
    models = fastlogit.load(Path(__file__).with_name("format_3.fastlogit"))  # Never rewrite it.
    assert models.groups.tolist() == [("p", 1), ("q", 1)]
    np.testing.assert_allclose(models.coef.ravel(), [np.log(9), np.nan])
    rows = pd.DataFrame({"u": ["p", "q"], "v": 1, "level": "b"})
    np.testing.assert_allclose(models.predict_proba(rows, ["u", "v"])[:, 1], [3 / 4, 1 / 2])
    with pytest.raises(ValueError, match="has not seen"):
        models[1].predict(rows.assign(level="a"))


def test_gaps_and_separating_features_survive_saving(tmp_path):
    X, y = stacked(3, p=1)
    y[1] = X[1, :, 0] > 0
    with pytest.warns(fastlogit.SeparationWarning):
        models = fastlogit.fit_many(X, y)
    models.gap[:] = 1e-9, 2e-9, 3e-9
    models.save(tmp_path / "models")
    for each in (models, fastlogit.load(tmp_path / "models")):
        assert each.separating == {1: ("x0",)}
        assert [model.separating for model in each] == [(), ("x0",), ()]
        assert [model.gap for model in each] == [1e-9, 2e-9, 3e-9]


@pytest.mark.parametrize("classes", [2, 3])
def test_models_without_finite_intercepts_predict(classes):
    X, y = stacked(4, classes=classes)
    y[0], y[1], X[2, 0, 0] = 0, 1, np.nan
    with pytest.warns(fastlogit.ConvergenceWarning):
        models = fastlogit.fit_many(X, y)
    probabilities, logs = models.predict_proba(X[0]), models.predict_log_proba(X[0])
    np.testing.assert_array_equal(probabilities[:2, 0], np.eye(classes)[:2])
    np.testing.assert_allclose(np.exp(logs), probabilities)
    assert np.isnan(probabilities[2]).all()
    assert models.predict(X[0])[:3, 0].tolist() == [0, 1, None]
    assert models.predict_proba(X[0, :0]).shape == (4, 0, classes)
