"""Predictions for dicts, and for frames that are not computed yet."""

from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlogit

METHODS = ["predict", "predict_proba", "predict_log_proba", "decision_function"]


@pytest.fixture(params=[2, 3])
def table(request):
    rng = np.random.default_rng(0)
    columns = {"x": rng.normal(size=90), "site": rng.choice(["a", "b", None], 90)}
    return pd.DataFrame(
        columns | {"y": rng.choice(list("pqr")[: request.param], 90), "g": np.arange(90) % 2}
    )


@pytest.fixture(params=["model", "offset", "estimator", "groups"])
def predict(request, table):
    if request.param == "estimator":
        fitted, extra = fastlogit.LogisticRegression(multi_class="ovr").fit(table, "y"), {}
    elif request.param == "groups":
        fitted, extra = fastlogit.fit_many(table, "y", "g", l2=1), {"groups": "g"}
    else:
        extra = {"offset": "g"} if request.param == "offset" and table.y.nunique() == 2 else {}
        fitted = fastlogit.fit(table, "y", l2=1, **extra)
    return lambda method, X: getattr(fitted, method)(X, **extra)


def assert_same(found, expected):
    (assert_allclose if expected.dtype.kind == "f" else assert_array_equal)(found, expected)


@pytest.mark.parametrize("method", METHODS)
def test_dicts(predict, table, method):
    expected, rows = predict(method, table), table.to_dict("records")
    assert_same(predict(method, rows), expected)
    assert_same(predict(method, table.to_dict("list")), expected)
    assert_same(predict(method, rows[3] | {"x": Decimal(rows[3]["x"])}), expected[3:4])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ({"x": 1.0, "cite": "a"}, "lacks the column 'site'"),
        ({"x": None, "site": "a"}, "missing value.*'x'"),
        ({"x": "1.5", "site": "a"}, "'x' is categorical.*'1.5'"),
        ({"x": 1, "site": 2}, "numbers in column 'site'"),
        ({"x": [1, 2], "site": "a"}, "equally many"),
        ([{"x": 1, "site": "a"}, 3], "mixes dicts"),
    ],
)
def test_bad_dicts(table, X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fastlogit.fit(table.drop(columns="g"), "y", l2=1).predict(X)


@pytest.mark.parametrize("method", METHODS)
def test_lazy_frames(predict, table, method):
    expected, reads = predict(method, table), []

    def counted(rows):
        reads.append(len(rows))
        return rows

    spread = dd.from_pandas(table.set_axis(table.index + 7), 3)
    lazy = [
        predict(method, spread.map_partitions(counted, meta=spread._meta)),
        predict(method, pl.from_pandas(table).lazy().map_batches(counted)),
    ]
    assert not reads
    computed = lazy[0].compute()
    assert computed.index[0] == 7
    assert_same(computed.to_numpy(), expected)
    assert_same(lazy[1].collect().to_numpy().reshape(expected.shape), expected)
    assert_same(
        lazy[1].select(pl.last()).tail(2).collect().to_numpy()[:, 0],
        expected.reshape(90, -1)[-2:, -1],
    )
