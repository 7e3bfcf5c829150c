"""Every solver reaches the optimum, and the model predicts from it."""

import numpy as np
import pytest
from helpers import assert_close, assert_optimal, fit_arguments, objective
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax
from sklearn.datasets import load_breast_cancer, load_wine

import fastlogit
from fastlogit import reference

each_solver = pytest.mark.parametrize("solver", ["auto", "gd", "lbfgs", "newton", "newton-cg"])
each_loss = pytest.mark.parametrize("classes", [2, 3])


@each_solver
@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
def test_unscaled_real_data(solver, load):
    X, y = load(return_X_y=True)
    model = fastlogit.fit(X, y, l2=1.0, solver=solver)
    assert_optimal(model, X=X, y=y, l2=1.0)
    assert_allclose(model.objective, objective(model.coef, model.intercept, X, y, 1.0), 1e-6)


@each_solver
@each_loss
@pytest.mark.parametrize(
    "options", [{}, {"l2": 3.0}, {"l2": np.array([0.0, 1, 10, 100])}, {"intercept": False}]
)
def test_weights_offsets_and_penalties(solver, classes, options):
    arguments = fit_arguments(classes=classes, extras=True) | options
    assert_optimal(fastlogit.fit(**arguments, solver=solver), **arguments)


@each_loss
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_auto_on_tall_data(classes, dtype, order):
    arguments = fit_arguments(30_000, 8, classes, dtype=dtype, order=order)
    assert_optimal(fastlogit.fit(**arguments), **arguments)


@pytest.mark.parametrize("l2", [0.0, 2.0])
@each_loss
def test_small_fits_have_eight_digits_in_the_documented_form(classes, l2):
    arguments = fit_arguments(classes=classes)
    model = fastlogit.fit(**arguments, l2=l2)
    coef, intercept = reference.newton(**arguments, l2=l2)
    assert_close(model.coef, coef, 1e-8)
    assert_close(model.intercept, intercept, 1e-8)


def test_any_reference_class_gives_the_same_probabilities():
    X, y = fit_arguments(classes=3).values()
    first, last = fastlogit.fit(X, y, reference=0), fastlogit.fit(X, y)
    assert_array_equal(np.append(first.coef[0], first.intercept[0]), 0)
    assert_close(first.predict_proba(X), last.predict_proba(X), 1e-7)


@each_loss
def test_predictions(classes):
    X, y, _, offset = fit_arguments(classes=classes, extras=True).values()
    labels = np.array(["ash", "birch", "cedar"])[:classes]
    model = fastlogit.fit(X, labels[y], offset=offset)
    coef, intercept = reference.newton(X, y, offset=offset)
    z = (X @ coef.T + intercept).squeeze() + offset
    log_proba = log_softmax(z if classes > 2 else np.column_stack([0 * z, z]), axis=1)
    assert_array_equal(model.classes, labels)
    assert_close(model.decision_function(X, offset), z, 1e-7)
    assert_close(model.predict_log_proba(X, offset), log_proba, 1e-7)
    assert_close(model.predict_proba(X, offset), np.exp(log_proba), 1e-7)
    assert_array_equal(model.predict(X, offset), labels[log_proba.argmax(axis=1)])


@each_solver
def test_running_out_of_iterations_is_reported(solver):
    X, y = load_breast_cancer(return_X_y=True)
    with pytest.warns(fastlogit.ConvergenceWarning):
        model = fastlogit.fit(X, y, l2=1.0, solver=solver, max_iter=1)
    assert (model.status, model.converged) == ("max_iter", False)


X, Y = fit_arguments(40).values()


def spoil(array, place, value):
    spoiled = array.astype(float)
    spoiled[place] = value
    return spoiled


@pytest.mark.parametrize(
    ("change", "place"),
    [
        ({"X": spoil(X, (7, 2), np.nan)}, "row 7"),
        ({"X": spoil(X, (7, 2), np.inf)}, "column 2"),
        ({"X": X[None]}, ""),
        ({"X": X[:0], "y": Y[:0]}, ""),
        ({"y": spoil(Y, 7, np.nan)}, "row 7"),
        ({"y": spoil(Y, 7, 1.5)}, ""),
        ({"y": Y[:-1]}, ""),
        ({"y": np.ones(40, int)}, "class"),
        ({"y": np.eye(2)[Y]}, "Counts"),
        ({"weights": spoil(np.ones(40), 7, -1)}, "row 7"),
        ({"weights": np.ones(39)}, ""),
        ({"weights": np.zeros(40)}, ""),
        ({"offset": spoil(np.ones(40), 7, np.inf)}, "row 7"),
        ({"offset": np.ones(39)}, ""),
        ({"l2": -1.0}, ""),
        ({"l2": np.ones(3)}, ""),
        ({"solver": "simplex"}, ""),
        ({"reference": 9}, ""),
        ({"tol": -1.0}, ""),
        ({"threads": 0}, ""),
        ({"penalty": "l2"}, ""),
    ],
)
def test_bad_input_names_the_argument(change, place):
    with pytest.raises((ValueError, TypeError), match=rf"\b{next(iter(change))}\b") as error:
        fastlogit.fit(**{"X": X, "y": Y} | change)
    assert place in str(error.value)


@pytest.mark.parametrize(
    ("bad", "message"), [(X[:, :3], r"\bX\b"), (spoil(X, (7, 2), np.nan), "row 7")]
)
def test_bad_input_to_predict(bad, message):
    with pytest.raises(ValueError, match=message):
        fastlogit.fit(X, Y).predict(bad)
