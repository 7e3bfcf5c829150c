import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import fit_arguments, objective
from numpy.testing import assert_allclose, assert_array_equal

import fastlogit


def test_statistics_equal_statsmodels():
    X, y = fit_arguments().values()
    summary = fastlogit.fit(X, y, covariance="classical").summary(level=0.9)
    theirs = sm.Logit(y, sm.add_constant(X)).fit(disp=0, tol=1e-12)
    lower, upper = theirs.conf_int(0.1).T
    expected = {
        "coef": [theirs.params],
        "z": [theirs.tvalues],
        "p_value": [theirs.pvalues],
        "ci_lower": [lower],
        "ci_upper": [upper],
        "odds_ratio": np.exp([theirs.params]),
        "odds_ratio_upper": np.exp([upper]),
        "loglik": theirs.llf,
        "aic": theirs.aic,
        "bic": theirs.bic,
        "deviance": -2 * theirs.llf,
        "null_deviance": -2 * theirs.llnull,
    }
    for name, value in expected.items():
        assert_allclose(getattr(summary, name), value, rtol=1e-6, err_msg=name)
    (line,) = (line for line in str(summary).splitlines() if line.startswith("x2"))
    assert_allclose(np.array(line.split()[1:3], float), [theirs.params[3], theirs.bse[3]], 1e-3)


def test_without_covariance_it_says_how_to_get_one():
    X, y = fit_arguments().values()
    summary = fastlogit.fit(X, y).summary()
    assert np.isnan(summary.p_value).all()
    assert 'covariance="classical"' in str(summary)
    assert_allclose(summary.aic, sm.Logit(y, sm.add_constant(X)).fit(disp=0).aic)


@pytest.mark.filterwarnings("ignore::fastlogit.ConvergenceWarning")
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"l2": 5}, "penalised"),
        ({"l1": 5}, "penalised"),
        ({"bounds": (0, None)}, "bounded"),
        ({"max_iter": 1}, "did not converge"),
    ],
)
def test_invalid_errors_are_withheld(options, reason):
    arguments = fit_arguments()
    model = fastlogit.fit(**arguments, covariance="classical", **options)
    summary = model.summary()
    assert np.isnan([summary.std_error, summary.p_value, summary.ci_lower]).all()
    assert reason in summary.notes[0]
    assert_allclose(-summary.loglik, objective(model.coef, model.intercept, **arguments), 1e-6)


def test_separation_withholds_errors():
    with pytest.warns(fastlogit.SeparationWarning):
        model = fastlogit.fit(np.c_[:6.0], [0, 0, 0, 1, 1, 1], covariance="classical")
    assert np.isnan(model.covariance).all()
    assert_allclose(model.summary().coef, [[-np.inf, np.inf]])
    assert "firth=True" in str(model.summary())


def test_softmax_is_reported_against_the_last_class():
    X, y = fit_arguments(classes=3).values()
    model = fastlogit.fit(X, y, l2=10)
    logs = model.predict_log_proba(X)
    assert_allclose(sm.add_constant(X) @ model.summary().coef.T, logs - logs[:, [2]], atol=1e-12)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_data_frame(library):
    X, y = fit_arguments(classes=3).values()
    labels = np.array(["a", "b", "c"])[y]
    summary = fastlogit.fit(X, labels, reference="b", covariance="robust").summary()
    frame = summary.to_frame(library)
    assert list(np.asarray(frame["class"])) == ["a"] * 5 + ["c"] * 5
    assert_array_equal(frame["p_value"], summary.p_value[[0, 2]].ravel())


def test_html_escapes_names_levels_and_labels():
    X, y = fit_arguments().values()
    table = pd.DataFrame(
        {"<script>": X[:, 0], "<u>": X[:, 0], "g": np.where(X[:, 1] > 0, "<i>", "&")}
    )
    with pytest.warns(fastlogit.RankWarning):
        html = fastlogit.fit(table, np.where(y, "<b>", "<a>")).summary()._repr_html_()
    for tag in ("script", "u", "i", "b", "a"):
        assert f"<{tag}>" not in html
        assert f"&lt;{tag}&gt;" in html


def test_level_is_a_fraction():
    with pytest.raises(ValueError, match="level"):
        fastlogit.fit(**fit_arguments()).summary(95)


@pytest.mark.parametrize("rows", [400, 40_000])
def test_progress_counts_iterations_and_changes_nothing(rows, capsys):
    arguments = fit_arguments(rows)
    model = fastlogit.fit(**arguments, progress=True)
    assert f"{model.n_iter}it" in capsys.readouterr().err
    assert_array_equal(model.coef, fastlogit.fit(**arguments).coef)
