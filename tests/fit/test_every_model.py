"""What every model must do alike: one model reached in two ways, and any model in any job."""

import io
import warnings
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from fuzz.calls import prepare
from fuzz.case import Case
from fuzz.findings import ERRORS
from fuzz.judge import alarm, judge
from fuzz.problem import Point
from fuzz.verdicts import theta_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, special

import fastlogit

CODE_FOR_MISSING = 99999999
OTHER_MODELS = ["ordinal", "conditional", "absorbed"]
ignoring_separation = pytest.mark.filterwarnings("ignore::fastlogit.SeparationWarning")


@pytest.fixture(autouse=True)
def hang_guard():
    with alarm(300):
        yield


def latent(n=1000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 2))
    return X, X @ [1, 0.5] + rng.logistic(size=n)


def assert_same(found, right):
    """In their last terms, which are the features of `right`."""
    count = len(right.feature_names)
    for figure in ("coef", "std_error"):
        own, wanted = (getattr(m.summary(), figure)[0, -count:] for m in (found, right))
        assert_allclose(own, wanted, 1e-5)


# One model, reached in two ways


@pytest.fixture(params=[1, 2], ids=["in one cell", "in two cells"])
def coded(request):
    """One row has a code for missing. It is predicted perfectly, but that is no separation."""
    X, z = latent()
    X[z.argmax(), : request.param] = CODE_FOR_MISSING
    return X, 1 * (z > 0)


@pytest.mark.parametrize("covariance", ["classical", "robust"])
class TestACodeForMissing:
    def test_two_levels_are_a_binary_fit(self, coded, covariance):
        found = fastlogit.fit_ordinal(*coded, covariance=covariance)
        assert found.converged
        assert_same(found, fastlogit.fit(*coded, covariance=covariance))

    def test_pairs_are_a_fit_to_their_differences(self, coded, covariance):
        X, y = coded
        pairs = np.zeros((2 * len(X), 2))
        pairs[::2] = X
        outcomes, groups = np.c_[y, 1 - y].ravel(), np.arange(len(pairs)) // 2
        found = fastlogit.fit_conditional(pairs, outcomes, groups, covariance=covariance)
        assert found.converged
        assert_same(found, fastlogit.fit(X, y, intercept=False, covariance=covariance))

    def test_absorbed_levels_are_dummies(self, coded, covariance):
        X, y = coded
        table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "g": np.arange(len(y)) % 5, "y": y})
        found = fastlogit.fit("y ~ a + b | g", table, covariance=covariance)
        assert found.converged
        assert_same(fastlogit.fit("y ~ C(g) + a + b", table, covariance=covariance), found)


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3.0}])
def test_weights_are_copies_in_an_ordinal_fit(class_weight):
    X, z = latent(300)
    y, counts = np.digitize(z, [0, 2]), np.random.default_rng(1).integers(5, 15, 300)
    options = {"class_weight": class_weight, "covariance": "robust"}
    copies = fastlogit.fit_ordinal(X.repeat(counts, 0), y.repeat(counts), **options).summary()
    weighted = fastlogit.fit_ordinal(X, y, weights=counts, **options).summary()
    assert_allclose(weighted.coef, copies.coef, 1e-5)
    assert_allclose(weighted.std_error, copies.std_error, 1e-5)


@ignoring_separation
def test_an_ordinal_fit_under_bounds_names_the_same_columns():
    for seed in range(100):
        rng = np.random.default_rng(seed)
        X = np.c_[rng.normal(size=60), rng.random((60, 5)) < 0.03]
        y = 1 * (X[:, 0] > rng.logistic(size=60))
        right = fastlogit.fit(X, y, bounds=(0, None))
        found = fastlogit.fit_ordinal(X, y, bounds=(0, None))
        assert (found.status, found.separating) == (right.status, right.separating), seed


@pytest.mark.parametrize("covariance", ["classical", "robust"])
@pytest.mark.parametrize("sign", [-1, 1], ids=["first", "last"])
def test_an_infinite_threshold_leaves_the_other_terms_their_errors(sign, covariance):
    """Only the rows of a flag have the first level, or the last."""
    X, z = latent(300)
    y, flag = np.digitize(z, [-1, 0, 1]), np.arange(300) < 3
    y[flag] = 10 * sign
    with pytest.warns(fastlogit.SeparationWarning):
        model = fastlogit.fit_ordinal(np.c_[X, flag], y, covariance=covariance)
    assert (model.status, model.separating) == ("separated", ("x2",))
    assert_array_equal(model.predict(np.c_[X, flag][flag]), y[flag])

    found, infinite = model.summary(), [0 if sign < 0 else 3, 6]
    right = fastlogit.fit_ordinal(X[~flag], y[~flag], covariance=covariance).summary()
    assert_array_equal(found.coef[0, infinite], sign * np.inf)
    assert np.isnan(found.std_error[0, infinite]).all()
    assert_allclose(np.delete(found.coef, infinite, axis=1), right.coef, 1e-5)
    assert_allclose(np.delete(found.std_error, infinite, axis=1), right.std_error, 1e-4)


def test_rows_with_no_absorbed_level_are_not_one_person():
    X, z = latent(400)
    person = np.where(np.arange(400) % 9, np.arange(400) // 20, np.nan)
    table = pd.DataFrame({"x": X[:, 0], "person": person, "y": z > 0})
    with pytest.raises(ValueError, match="person"):
        fastlogit.fit("y ~ x | person", table)
    dropped = fastlogit.fit("y ~ x | person", table, missing="drop")
    right = fastlogit.fit("y ~ x | person", table.dropna())
    assert_allclose(dropped.coef, right.coef, 1e-6)
    assert dropped.n_dropped == right.n_dropped + np.isnan(person).sum()


# Separation at width


def text(rng, n, p, per_row):
    places = np.arange(n).repeat(per_row), rng.integers(p, size=n * per_row)
    return sparse.csr_array((rng.random(n * per_row), places), shape=(n, p))


def fit_quietly(fit, *arguments, **options):
    with warnings.catch_warnings(action="ignore"):
        return fit(*arguments, **options)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_wide_text_without_a_penalty_is_separated(n_classes):
    rng = np.random.default_rng(0)
    X, y = text(rng, 2500, 6000, 8), rng.integers(n_classes, size=2500)
    model = fit_quietly(fastlogit.fit, X, y)
    assert model.status == "separated"
    assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("seed", range(4))
def test_many_classes_that_are_separated(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(377, 124)).astype(np.float32)
    y = (X @ rng.normal(size=(124, 14)) / 8 + rng.gumbel(size=(377, 14))).argmax(axis=1)
    model = fit_quietly(fastlogit.fit, X, y, weights=rng.lognormal(0, 3, 377))
    assert model.status == "separated"
    assert_array_equal(model.predict(X), y)


def test_many_labels_of_hashed_text():
    """A matrix that is square in these columns would take 550 GB."""
    rng = np.random.default_rng(0)
    X, labels = text(rng, 500, 2**18, 26), rng.random((3, 500)) < 0.3
    models = fastlogit.fit_many(X, labels, l2=1)
    assert models.converged.all()
    assert_allclose(models.objective[0], fastlogit.fit(X, labels[0], l2=1).objective, 2e-6)


# Any model in any job. The random tests' oracle judges each, here on kind data.


def kind_case(model, entry="fit", **options):
    rng, n = np.random.default_rng(0), 240
    X, units = rng.normal(size=(n, 6)) * [1, 2, 0.5, 1, 1, 3], np.arange(n) // 6
    z = X[:, :3] @ [1, -0.5, 1] + rng.normal(0, 0.5, n)[units] + rng.logistic(size=n)
    levels = np.digitize(z, [-1, 0, 1.5] if model == "ordinal" else [0])
    return Case(
        seed=0,
        index=0,
        model=model,
        entry=entry,
        storage="pandas" if model == "absorbed" else "C",
        numeric=X,
        categories=[],
        response="labels",
        counts=np.eye(levels.max() + 1)[levels][None],
        weights=rng.integers(1, 4, n)[units] * 1.0,
        offset=rng.normal(0, 0.3, n),
        groups=None,
        options=options,
        start=None,
        remarks=[],
        strata=units if model == "conditional" else None,
        factors=[units // 3, np.arange(n) % 4] if model == "absorbed" else [],
    )


def assert_right(case):
    kinds = (*ERRORS, "unconverged", "undecided")
    assert [each for each in judge(case) if each.kind in kinds] == []


PENALTIES = {
    "l1": {"l1": 8.0},
    "elastic net": {"l1": 8.0, "l2": 3.0},
    "per column": {"l1": np.array([0, 0, 8, 8, 30, 30.0])},
    "bounds": {"bounds": (0.0, 0.7)},
    "groups": {"l1": 15.0, "l1_groups": np.arange(6) // 2},
}


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("model", OTHER_MODELS)
def test_every_model_takes_every_penalty(model, penalty):
    assert_right(kind_case(model, **PENALTIES[penalty]))


@pytest.mark.parametrize("solver", ["lbfgs", "newton", "newton-cg", "gd"])
@pytest.mark.parametrize("model", OTHER_MODELS)
def test_every_model_takes_every_solver(model, solver):
    assert_right(kind_case(model, solver=solver, covariance="robust"))


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("entry", ["path", "cv"])
@pytest.mark.parametrize("model", OTHER_MODELS)
def test_every_model_has_paths(model, entry, l1_ratio):
    assert_right(kind_case(model, entry, l1_ratio=l1_ratio, strengths=5, standardize=True))


@pytest.mark.parametrize("entry", ["path", "cv"])
def test_a_path_takes_a_formula_that_absorbs(entry):
    case = kind_case("absorbed", entry, l1_ratio=1.0, strengths=4, standardize=False)
    assert_right(replace(case, has_formula=True))


@pytest.mark.parametrize("model", OTHER_MODELS)
def test_a_path_begins_at_the_least_strength_that_zeroes_everything(model):
    path = prepare(kind_case(model, "path", l1_ratio=1.0, strengths=3, standardize=False))()
    assert not path[0].coef.any()
    assert prepare(kind_case(model, l1=0.99 * path.strengths[0]))().coef.any()


@pytest.mark.parametrize("model", ["ordinal", "conditional"])
def test_a_fold_is_scored_by_its_held_out_likelihood(model):
    """Each fold's scores must be in proportion to it, whatever they are an average over."""
    strengths, halves = np.array([30.0, 3.0, 0.3]), np.split(np.arange(240), 2)
    case = kind_case(model, "cv", l1_ratio=0.0, strengths=strengths, standardize=False)
    case = replace(case, weights=None)
    scores = prepare(case)(folds=[halves, halves[::-1]]).scores[0]
    held_out, logliks = case.take(halves[1]), []
    for member in case.take(halves[0]).members(strengths / 2):
        problem = replace(held_out, options={}).problem()
        logliks.append(-float(Point(problem, theta_of(prepare(member)(), problem)).loss))
    assert (scores < 0).all()
    assert_allclose(scores / scores[0], np.divide(logliks, logliks[0]), 5e-3)


def test_conditional_groups_stay_whole_in_a_fold():
    X, z = latent(600)
    y, groups = np.c_[z[::2] > z[1::2], z[::2] < z[1::2]].ravel(), np.arange(600) // 2
    held_out = []

    def record(model, rows, outcomes, **others):
        held_out.append(np.isin(X[:, 0], rows[:, 0]))
        return 0.0

    options = {"family": "conditional", "groups": groups, "strengths": [1.0], "folds": 3}
    fastlogit.fit_cv(X, y, scoring=record, **options)
    assert_array_equal(np.sum(held_out, axis=0), 1)
    for is_held in held_out:
        assert_array_equal(is_held[::2], is_held[1::2])


@pytest.mark.parametrize("entry", ["many stacked", "many groups", "many labels", "many weights"])
@pytest.mark.parametrize("options", [{"covariance": "classical"}, {"l1": 4.0}], ids=str)
def test_many_ordinal_models(entry, options):
    case = kind_case("ordinal", entry, **options)
    if entry == "many labels":
        case.counts = np.concatenate([case.counts, case.counts[..., ::-1]])
    elif entry == "many weights":
        case.weights = np.random.default_rng(0).poisson(1, (3, case.n)) * 1.0
    else:
        case.groups = np.arange(case.n) // 80
    assert_right(case)


@pytest.mark.parametrize("entry", ["stream as X", "dask as X"])
@pytest.mark.parametrize("model", ["logit", "ordinal"])
def test_a_fit_takes_a_stream_or_dask_as_X(model, entry):
    if entry.startswith("dask"):
        pytest.importorskip("dask")
    assert_right(kind_case(model, entry, covariance="robust"))


# Kinds that the random tests found


def test_groups_that_nearly_all_succeed():
    """The oracle lists every way to place a group's two failures."""
    X, z = latent(360)
    by_group, z = X.reshape(30, 12, 2), z.reshape(30, 12)
    y = 1 * (z > np.sort(z)[:, [1]])
    totals = by_group[:, list(combinations(range(12), 10))].sum(axis=2)
    own = np.einsum("gij,gi->j", by_group, y)
    best = optimize.minimize(lambda b: special.logsumexp(totals @ b, 1).sum() - own @ b, [0, 0])
    model = fastlogit.fit_conditional(X, y.ravel(), np.arange(360) // 12)
    assert_allclose(model.coef[0], best.x, 1e-4)
    assert_allclose(model.objective, best.fun, 1e-9)


def test_wide_columns_with_huge_means_and_no_intercept():
    """The oracle solves it in an orthonormal basis of the rows, with the means' column scaled."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(45, 900)) + 1e7 * rng.uniform(1, 2, 900), np.arange(45) % 3
    rows = X @ np.linalg.qr(X.T)[0]
    units = np.append(1 / rows[0, 0], np.ones(44))[:, None]

    def objective(scaled):
        coef = scaled.reshape(45, 3) * units
        logs = special.log_softmax(rows @ coef, axis=1)
        slopes = rows.T @ (np.exp(logs) - np.eye(3)[y]) + coef
        return np.sum(coef**2) / 2 - logs[np.arange(45), y].sum(), (slopes * units).ravel()

    best = optimize.minimize(objective, np.zeros(135), jac=True, options={"gtol": 1e-9})
    model = fastlogit.fit(X, y, l2=1.0, intercept=False, max_iter=200)
    assert model.converged
    assert_allclose(model.objective, best.fun, 1e-6)


@pytest.mark.parametrize("matched", [np.linspace(20, 45, 90), np.tile([*"abc"], 30)])
def test_a_matching_variable_stays_at_zero_under_bounds_or_a_penalty(matched):
    X, z = latent(360)
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "matched": matched.repeat(4)})
    rows = {"y": z > 0, "groups": np.arange(360) // 4, "family": "conditional"}
    right = fastlogit.fit(X, **rows).coef[0]
    path = fastlogit.fit_path(table, **rows, penalty_factors={"a": 0, "b": 0}, strengths=3)
    for model in (fastlogit.fit(table, **rows, bounds=(0, None)), *path):
        assert model.converged
        assert_allclose(model.coef[0, :2], right, 1e-6)
        assert not model.coef[0, 2:].any()


@pytest.mark.parametrize(
    "option", [{"baseline": {"g": "b"}}, {"l1": {"g": 5}}, {"bounds": {"g": (0, 0)}}]
)
def test_an_option_cannot_name_an_absorbed_column(option):
    X, z = latent(300)
    table = pd.DataFrame({"a": X[:, 0], "g": [*"abc"] * 100})
    with pytest.raises(ValueError, match="names 'g', which is absorbed"):
        fastlogit.fit(table, z > 0, absorb="g", **option)


def test_folds_that_hold_out_whole_absorbed_levels_say_so():
    X, z = latent(300)
    table = pd.DataFrame({"a": X[:, 0], "g": np.arange(300) // 30, "y": z > 0})
    folds = [(np.arange(150), np.arange(150, 300))]
    with pytest.warns(UserWarning, match="split each level"), pytest.raises(ValueError, match="No"):
        fastlogit.fit_cv("y ~ a | g", table, folds=folds)


GRADES = ["low", "mid", "high", "top"]


def graded(n=600):
    X, z = latent(n)
    codes = np.digitize(z, [-1, 0, 1])
    return X, codes, pd.Series(pd.Categorical.from_codes(codes, GRADES, ordered=True))


@pytest.mark.parametrize("levels", [GRADES, [4, 3, 2, 1]])
def test_many_ordinal_outcomes_keep_the_order_of_their_columns(levels):
    X, codes, y = graded()
    y = y.cat.rename_categories(levels)
    models = fastlogit.fit_many(X, pd.DataFrame({"p": y, "q": y}), family="ordinal")
    assert models.classes.tolist() == levels
    assert_allclose(models.coef[1], fastlogit.fit_ordinal(X, codes).coef, 1e-6)


def test_an_ordinal_stream_merges_the_orders_of_its_batches():
    X, codes, y = graded()

    def fit(*parts):
        batches = [(X[rows], y[rows].cat.remove_unused_categories()) for rows in parts]
        return fastlogit.fit_stream(lambda: batches, ordinal=True)

    assert fit(codes >= 2, codes <= 2).classes.tolist() == GRADES
    with pytest.raises(ValueError, match="Nothing tells whether"):
        fit(codes >= 2, codes < 2)
    batches = [(X, y), (X, y.cat.reorder_categories(GRADES[::-1]))]
    with pytest.raises(ValueError, match="orders that conflict"):
        fastlogit.fit_stream(lambda: batches, ordinal=True)


@pytest.mark.filterwarnings("ignore::fastlogit.RankWarning")
@pytest.mark.parametrize("column", [[*"abbc"] * 150, [0.5, 2.0, 1.0, 2.0] * 150])
def test_thresholds_that_would_mean_something_else_are_hidden(column):
    """The odd rows lack the baseline level, or have a constant column."""
    X, codes, _ = graded()
    table, is_odd = pd.DataFrame({"a": X[:, 0], "b": column}), np.arange(600) % 2 == 1
    models = fastlogit.fit_many(table, codes, is_odd, family="ordinal", covariance="classical")
    models.save(file := io.BytesIO())
    alone = fastlogit.fit_ordinal(table[is_odd], codes[is_odd]).predict_proba(table[is_odd])
    for own in (models, fastlogit.load(file)):
        assert np.isnan(own.thresholds).tolist() == [[False] * 3, [True] * 3]
        assert np.isnan(own[1].summary().std_error[0, :3]).all()
        assert_allclose(own[1].predict_proba(table[is_odd]), alone, 1e-6)
        assert_allclose(own.predict_proba(table, is_odd)[is_odd], alone, 1e-6)


@pytest.mark.parametrize("lacking", range(4))
def test_a_level_that_one_of_many_ordinal_models_lacks_is_no_parameter(lacking):
    X, codes, _ = graded()
    weights = np.array([codes >= 0, codes != lacking])
    found = fastlogit.fit_many(X, codes, weights=weights, family="ordinal")[1].summary()
    assert found.n_params == 4
    assert_allclose(
        found.aic, fastlogit.fit_ordinal(X[weights[1]], codes[weights[1]]).summary().aic
    )
