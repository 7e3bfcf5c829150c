"""The group lasso, against accelerated proximal gradients on the reference's likelihood."""

import numpy as np
import pandas as pd
import pytest
from helpers import draw_labels
from numpy.testing import assert_allclose
from scipy import sparse

import fastlogit
from fastlogit import reference


def draw(seed, n=150, p=12, classes=2):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(n, p)) + rng.normal(size=(n, 1))) * (rng.random((n, p)) < 0.7)
    y = draw_labels(rng, X[:, :4] @ rng.normal(size=(4, 1 if classes == 2 else classes)))
    return X, y, rng.integers(p // 3, size=p)


def norms(coef, labels):
    """Each column's group's √size, and its norm."""
    sizes = np.sqrt(np.bincount(labels) * len(coef))
    return sizes, np.sqrt(np.bincount(labels, (coef**2).sum(axis=0)))


def value(coef, intercept, X, y, labels, l1, l2=0.0, **per_row):
    penalty = l1 * np.dot(*norms(coef, labels)) + l2 * (coef**2).sum() / 2
    return reference.nll(X, y, coef, intercept, **per_row) + penalty


def improved(model, X, y, labels, l1, l2=0.0, steps=300, **per_row):
    """The least objective that those steps reach from the model."""
    weights = per_row.get("weights", np.ones(len(y)))
    rate = 1 / (
        np.linalg.norm(np.c_[X, np.ones(len(y))] * np.sqrt(weights)[:, None], 2) ** 2 / 2 + l2
    )
    point = last = np.c_[model.coef, model.intercept]
    for step in range(steps):
        _, slopes, rest = reference.nll_and_gradient(X, y, point[:, :-1], point[:, -1], **per_row)
        new = point - rate * np.c_[slopes + l2 * point[:, :-1], rest]
        sizes, lengths = norms(new[:, :-1], labels)
        new[:, :-1] *= np.maximum(1 - rate * l1 * sizes / np.maximum(lengths, 1e-300), 0)[labels]
        point, last = new + step / (step + 3) * (new - last), new
    return value(last[:, :-1], last[:, -1], X, y, labels=labels, l1=l1, l2=l2, **per_row)


def assert_optimal(model, *arguments, **options):
    assert model.converged
    assert model.objective == pytest.approx(
        value(model.coef, model.intercept, *arguments, **options), 1e-10
    )
    assert (
        model.objective - improved(model, *arguments, **options)
        <= model.gap + 1e-12 * model.objective
    )


@pytest.mark.parametrize("seed", range(48))
def test_random_problems(seed):
    rng = np.random.default_rng(seed)
    n, p = [(150, 12), (40, 60), (3000, 30), (200, 300)][seed % 4]
    X, y, labels = draw(seed, n, p, [2, 2, 4][seed % 3])
    if rng.random() < 0.5:
        X[:, 1], X[:, 5], X[:, 6] = X[:, 0], 0, X[:, 6] * 30 + 100
    options = {"l1": 10 ** rng.uniform(-1.5, 1), "l2": rng.choice([0, 0, 1e-6, 2])}
    options |= {"weights": rng.integers(4, size=n)} if rng.random() < 0.4 else {}
    given = rng.choice([np.asarray, sparse.csr_array, pd.DataFrame])(X)
    model = fastlogit.fit(given, y, l1_groups=labels, **options)
    assert_optimal(model, X, y, labels, **options)


def test_groups_of_one_column_are_the_lasso():
    X, y, _ = draw(0)
    X[:, 0] = 1e7 * X[:, 0] + 1e9
    for groups in (np.arange(12), "columns"):
        ours, lasso = (
            fastlogit.fit_path(X, y, 0.9, 8, l1_groups=groups),
            fastlogit.fit_path(X, y, 0.9, 8),
        )
        assert_allclose(ours.strengths, lasso.strengths)
        assert_allclose(ours.coef * X.std(axis=0), lasso.coef * X.std(axis=0), atol=1e-6)


@pytest.mark.parametrize(("p", "classes"), [(12, 3), (600, 2)])
def test_paths(p, classes):
    X, y, labels = draw(1, 200, p, classes)
    path = fastlogit.fit_path(X, y, strengths=15, l1_groups=labels, standardize=False)
    assert not path[0].coef.any()
    assert fastlogit.fit(X, y, l1=0.999 * path.strengths[0], l1_groups=labels).coef.any()
    for index in (2, 7, 14):
        assert_optimal(path[index], X, y, labels, path.strengths[index])


@pytest.mark.usefixtures("sources_stay_apart")
def test_a_table_picks_whole_columns():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.choice([*"abcde"], 600) for name in "uv"}).assign(
        x=rng.normal(size=600)
    )
    y = draw_labels(rng, np.outer(2 * (table.u == "a") + table.x, [0, 1, -1]))
    options = {"l1": 7, "l1_groups": "columns"}
    for model in (
        fastlogit.fit(table, y, **options),
        fastlogit.fit(table, y, l1=7, l1_groups={"x": "other"}),
        fastlogit.fit_many(table, [y], **options)[0],
        fastlogit.fit_stream(lambda: [(table[:99], y[:99]), (table[99:], y[99:])], **options),
    ):
        assert (model.coef != 0).mean(axis=0).tolist() == [1] * 5 + [0] * 5 + [1]
        assert_optimal(model, model.design_matrix(table), y, np.repeat([0, 1, 2], [5, 5, 1]), 7)
    chosen = fastlogit.fit_cv(table, y, 1.0, strengths=8, l1_groups="columns").model_1se
    assert chosen.coef[:, :5].all()
    assert chosen.coef[:, 5:10].all() == chosen.coef[:, 5:10].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l1_groups": [0, 1]}, "12 columns"),
        ({"bounds": (0, 1)}, "bounds"),
        ({"l1": 0}, "needs an L1"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        fastlogit.fit(*draw(0)[:2], **{"l1": 1, "l1_groups": "columns"} | options)
