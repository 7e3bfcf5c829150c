from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import fit_arguments
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.calibration import calibration_curve
from statsmodels.stats.proportion import proportion_confint

import fastlogit
from fastlogit import plot

NAMES = (r"$\nope$", "_hidden")  # Broken mathtext, and a name that legends skip.


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()


def test_convergence(ax):
    model = fastlogit.fit(**fit_arguments())
    assert plot.convergence(model, ax) is ax
    assert ax.lines[0].get_ydata()[0] == model.history[0].gap


@pytest.mark.parametrize("classes", [2, 3])
def test_odds_ratios(ax, classes):
    X, y = fit_arguments(columns=2, classes=classes).values()
    labels = np.array([*NAMES, "z"])[y]
    summary = fastlogit.fit(pd.DataFrame(X, columns=NAMES), labels, covariance="robust").summary()
    assert plot.odds_ratios(summary, ax) is ax
    assert tuple(label.get_text() for label in ax.get_yticklabels()) == NAMES
    ends = np.array(ax.collections[0].get_segments())[..., 0].T
    assert_allclose(np.log(ends), [summary.ci_lower[0, 1:], summary.ci_upper[0, 1:]])


def test_odds_ratios_keep_the_largest(ax):
    model = fastlogit.fit(**fit_arguments(), l2=1)
    plot.odds_ratios(model, ax, most=1)
    assert_allclose(abs(np.log(ax.lines[0].get_xdata())), abs(model.coef).max())


def test_path(ax):
    coef = np.array([[[0, 0, 0]], [[1, -3, 0.1]], [[2, -4, 0.2]]])
    path = SimpleNamespace(
        strengths=np.array([9.0, 1, 0]), coef=coef, feature_names=(*NAMES, "c"), classes=[0, 1]
    )
    assert plot.path(path, ax, labelled=2) is ax
    assert tuple(text.get_text() for text in ax.get_legend().get_texts()) == NAMES[::-1]
    assert_allclose(ax.lines[0].get_ydata(), [0, -3, -4])


def test_cross_validation(ax):
    scores = np.array([[1.0, 4], [3, 6]])
    cv = SimpleNamespace(strengths=np.array([9.0, 1]), scores=scores, strength=1, scoring=NAMES[0])
    assert plot.cross_validation(cv, ax) is ax
    assert_allclose(ax.lines[0].get_ydata(), [2, 5])
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {1, 3, 4, 6}


@pytest.fixture
def scan():
    rng = np.random.default_rng(0)
    return fastlogit.scan(None, rng.random(200) < 0.5, np.c_[rng.normal(size=(200, 5)), [1] * 200])


def test_manhattan(ax, scan):
    plot.manhattan(scan, ax, groups=np.repeat(NAMES[::-1], 3), positions=[5, 7, 6, 10, 20, 30])
    assert tuple(label.get_text() for label in ax.get_xticklabels()) == NAMES[::-1]
    dots = np.hstack([line.get_data() for line in ax.lines[:2]])
    assert_allclose(dots, [[0, 2, 1, 3, 13, 23], -np.log10(scan.p_value)])
    assert_allclose(ax.lines[2].get_ydata(), 2)  # Five tests at 5%.


def test_qq(ax, scan):
    expected, seen = plot.qq(scan, ax).lines[0].get_data()
    assert_allclose(10**-expected, [0.1, 0.3, 0.5, 0.7, 0.9])
    assert_allclose(10**-seen, np.sort(scan.p_value[:5]))


@pytest.mark.parametrize("classes", [2, 3])
def test_marginal_effects(ax, classes):
    X, y = fit_arguments(columns=2, classes=classes).values()
    effects = fastlogit.fit(
        X := pd.DataFrame(X, columns=NAMES), y, covariance="robust"
    ).marginal_effects(X)
    plot.marginal_effects(effects, ax)
    assert tuple(label.get_text() for label in ax.get_yticklabels()) == NAMES
    ends = np.array(ax.collections[0].get_segments())[..., 0].T
    assert_allclose(ends, [effects.ci_lower[0], effects.ci_upper[0]])


def test_calibration(ax):
    X, y = fit_arguments().values()
    model = fastlogit.fit(X, y)
    chances = model.predict_proba(X)[:, 1]
    seen, predicted = calibration_curve(y, chances, n_bins=5, strategy="quantile")
    assert_allclose(
        plot.calibration(model, X, y, ax, bins=5).lines[0].get_data(), [predicted, seen]
    )
    ends = np.array(ax.collections[0].get_segments())[..., 1].T
    assert_allclose(ends, proportion_confint(80 * seen, 80, method="wilson"))
