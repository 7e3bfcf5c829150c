"""Summaries and plots of separated fits, from records that the tests build."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import fastlogit
from fastlogit import plot
from fastlogit._data.schema import Schema
from fastlogit._results.record import Inference

INF, NAN = np.inf, np.nan


def separated(limits, errors=True, **record):
    """Finite terms are 0.5, with an error of 0.25. The last of many classes is the reference."""
    limits = np.array(limits, np.int8)
    width, names = len(limits), ("up", "plain", "down")
    terms, is_fixed = np.where(limits, 30.0 * limits, 0.5), limits != 0
    if width > 1:
        terms[-1], is_fixed[-1] = 0, True
    if errors:
        covariance = np.eye(limits.size) / 16
        covariance[is_fixed.ravel()] = covariance[:, is_fixed.ravel()] = NAN
        record |= {"errors": "classical", "covariance": covariance}
    return fastlogit.Model(
        coef=terms[:, 1:],
        intercept=terms[:, 0],
        classes=np.arange(max(width, 2)),
        status="separated",
        objective=10.0,
        gap=1e-9,
        n_passes=1,
        history=(),
        aliased=(),
        separating=tuple(np.array(names)[limits[:, 1:].any(axis=0)].tolist()),
        _schema=Schema(3, names),
        _inference=Inference(total_weight=50.0, loglik=-10.0, limits=limits, **record),
    )


def drawn(model):
    figure = Figure()
    ax = plot.odds_ratios(model, figure.subplots())
    figure.draw_without_rendering()
    return ax


def test_infinite_terms_have_no_errors_and_the_others_do():
    model = separated([[0, 1, 0, -1]])
    summary = model.summary()
    assert_array_equal(summary.coef, [[0.5, INF, 0.5, -INF]])
    assert_allclose(summary.odds_ratio, [[np.exp(0.5), INF, np.exp(0.5), 0]])
    finite = {"std_error": 0.25, "z": 2, "p_value": 0.0455, "ci_lower": 0.01, "ci_upper": 0.99}
    for name, value in finite.items():
        assert_allclose(getattr(summary, name), [[value, NAN, value, NAN]], atol=1e-4)
    assert np.isfinite(model.coef).all()
    (note,) = summary.notes
    assert "for up, down." in note
    assert "firth=True" in note


def test_text_and_html():
    summary = separated([[0, 1, 0, -1]]).summary()
    rows = {line.split()[0]: line.split()[1:] for line in str(summary).splitlines() if line}
    assert rows["up"] == ["+inf", *["nan"] * 5, "inf"]
    assert rows["down"] == ["-inf", *["nan"] * 5, "0.000"]
    assert rows["plain"][:3] == ["0.5000", "0.2500", "2.00"]
    assert all(f"<td>{sign}inf</td>" in summary._repr_html_() for sign in "+-")


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_term_may_be_infinite_for_one_class_only(library):
    summary = separated([[-1, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]]).summary()
    frame = summary.to_frame(library)
    assert_array_equal(frame["coef"], [-INF, INF] + [0.5] * 6)
    assert_array_equal(frame["std_error"], [NAN, NAN] + [0.25] * 6)
    assert "for intercept, up." in summary.notes[0]
    assert "firth" not in summary.notes[0]


@pytest.mark.parametrize(
    ("record", "advice"),
    [
        ({}, 'fit with covariance="classical".'),
        ({"method": "penalised"}, "not valid for a penalised fit"),
    ],
)
def test_without_a_covariance_it_says_how_to_get_errors(record, advice):
    summary = separated([[0, 1, 0, 0]], errors=False, **record).summary()
    assert_array_equal(summary.coef, [[0.5, INF, 0.5, 0.5]])
    assert advice in summary.notes[1]


def test_no_errors_are_promised_where_no_term_is_finite():
    assert len(separated([[1, 1, 1, -1]], errors=False).summary().notes) == 1


@pytest.mark.parametrize("errors", [True, False])
def test_the_plot_marks_infinite_ratios_at_its_edges(errors):
    ax = drawn(separated([[0, 1, 0, -1]], errors))
    assert [label.get_text() for label in ax.get_yticklabels()] == ["up", "plain", "down"]
    heights = {line.get_marker(): list(line.get_ydata()) for line in ax.lines}
    assert (heights[">"], heights["<"]) == ([0], [2])
    assert 0.5 < ax.get_xlim()[0] < 1 < np.exp(0.5) < ax.get_xlim()[1] < 4


@pytest.mark.parametrize("errors", [True, False])
@pytest.mark.parametrize("limits", [[[0, 1, 1, -1]], [[0, 1, 1, -1], [0, 0, 1, 0], [0] * 4]])
def test_the_plot_needs_no_finite_ratio(limits, errors):
    ax = drawn(separated(limits, errors))
    assert len(ax.get_yticks()) == 3
    assert 0.01 < ax.get_xlim()[0] < 1 < ax.get_xlim()[1] < 100


def test_separating_follows_the_order_of_the_features():
    rng = np.random.default_rng(0)
    y, rows = rng.integers(0, 2, 200), np.arange(200)
    y[:10] = 1
    table = pd.DataFrame({"g": np.where(rows < 5, "rare", "common"), "x": 1.0 * (rows // 5 == 1)})
    with pytest.warns(fastlogit.SeparationWarning):
        model = fastlogit.fit(table, y)
    assert model.separating == model.feature_names == ("g[rare]", "x")
    assert "g[rare], x" in model.summary().notes[0]


def test_a_path_has_a_gap_for_each_model():
    path = fastlogit.fit_path(np.c_[:6.0], [0, 1, 0, 1, 1, 1], strengths=3)
    assert_array_equal(path.gap, np.array([model.gap for model in path]), strict=True)
    assert path[0].separating == ()
