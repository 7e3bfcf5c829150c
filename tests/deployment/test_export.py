"""Other engines reproduce `predict_proba`."""

import datetime as dt
import os
import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastlogit

N = 120
TRICKY = ["O'Hara", 'say "hi"', "a\\", "'); DROP TABLE t; --", "%s ? :x $1", "é\n/* x"]
TABLE = 'my "table"; --'
SQL_TYPES = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN"}


def run_onnx(model, X, **options):
    graph = model.to_onnx(**options)
    onnx.checker.check_model(graph, full_check=True)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    dtypes = {"tensor(double)": float, "tensor(int64)": np.int64, "tensor(string)": object}
    feed = {}
    for each in session.get_inputs():
        values = X if each.name == "X" else X[each.name].to_numpy(dtypes[each.type])[:, None]
        feed[each.name] = values
    return session.run(["probabilities"], feed)[0]


def connect(dialect):
    if dialect != "postgres":
        return (duckdb if dialect == "duckdb" else sqlite3).connect(":memory:")
    if "FASTLOGIT_POSTGRES" not in os.environ:
        pytest.skip("`make test-clients` starts a server")
    import psycopg

    return psycopg.connect(os.environ["FASTLOGIT_POSTGRES"])


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def sql_runner(dialect):
    def run(model, X, **options):
        frame = pd.DataFrame(X).add_prefix("x") if isinstance(X, np.ndarray) else X
        frame = frame.assign(key=np.arange(len(frame)))
        kinds = [
            "DATE" if name == "day" else SQL_TYPES.get(own.dropna().to_numpy().dtype.kind, "TEXT")
            for name, own in frame.items()
        ]
        columns = ", ".join(map("{} {}".format, map(quoted, frame), kinds))
        rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
        if dialect == "sqlite":
            rows = [[str(v) if isinstance(v, dt.date) else v for v in row] for row in rows]
        marks = ", ".join(["%s" if dialect == "postgres" else "?"] * len(kinds))
        if "offset" in frame:
            options["offset"] = "offset"
        with closing(connect(dialect)) as database:
            cursor = database.cursor()
            cursor.execute(f"CREATE TEMPORARY TABLE {quoted(TABLE)} ({columns})")
            cursor.executemany(f"INSERT INTO {quoted(TABLE)} VALUES ({marks})", rows)
            cursor.execute(model.to_sql(TABLE, dialect, keep=["key"], **options))
            return np.array(sorted(cursor.fetchall()), float)[:, 1:]

    return run


@pytest.fixture(params=["onnx", "duckdb", "sqlite", "postgres"])
def run(request):
    return run_onnx if request.param == "onnx" else sql_runner(request.param)


def labels(classes):
    return np.array(TRICKY)[np.random.default_rng(1).integers(classes, size=N)]


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            TRICKY[1]: rng.choice([*TRICKY, None], N),
            "select": rng.normal(size=N),
            "code": pd.Categorical(rng.choice([-1, 2**60, 2**60 + 1], N)),
            "flag": rng.random(N) < 0.5,
            "dose": pd.Categorical(rng.choice([0.1, 2.5, np.nan], N)),
            TRICKY[3]: rng.integers(9, size=N),
            "day": pd.Categorical(rng.choice([dt.date(2020, 1, 1), dt.date(2021, 2, 3)], N)),
        }
    )


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("columns", [0, 3])
def test_arrays_with_scores_far_out(run, classes, columns):
    X = np.random.default_rng(0).normal(size=(N, columns))
    model = fastlogit.fit(X, labels(classes))
    if columns:
        X *= 1000 / abs(model.decision_function(X).reshape(N, -1)).max(axis=1, keepdims=True)
        X[: N // 2] *= np.geomspace(1e-4, 2, N // 2)[:, None]
    assert_allclose(run(model, X), model.predict_proba(X), 1e-9, 1e-300)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("l2", [0, 1])
@pytest.mark.filterwarnings("ignore::fastlogit.SeparationWarning")
def test_tables(run, table, classes, l2):
    model = fastlogit.fit(table, labels(classes), l2=l2)
    assert_allclose(run(model, table), model.predict_proba(table), 1e-9, 1e-300)


def test_unseen_levels_and_missing_numbers(run, table):
    model = fastlogit.fit(table, labels(3), l2=1)
    new = table[:3].astype({TRICKY[1]: object})
    new.loc[1, TRICKY[1]] = "new"
    expected = model.predict_proba(new, unseen="zero")
    new.loc[2, "select"] = expected[2] = np.nan
    assert_allclose(run(model, new), expected)
    expected[1] = np.nan
    assert_allclose(run(model, new, unseen="error"), expected)


def test_an_offset(run, table):
    table["offset"] = np.linspace(-2, 2, N)
    model = fastlogit.fit(table, labels(2), l2=1, offset="offset")
    assert_allclose(run(model, table), model.predict_proba(table, "offset"))
    with pytest.raises(ValueError, match="offset=0"):
        model.to_sql("t")


def test_many_columns_and_classes(run):
    rng = np.random.default_rng(0)
    for columns, classes in ((1010, 2), (2, 130)):
        X = rng.normal(size=(260, columns))
        estimator = fastlogit.LogisticRegression().fit(X, np.arange(260) % classes)
        assert_allclose(run(estimator, X[:2]), estimator.predict_proba(X[:2]))


def test_sqlite_does_not_take_a_missing_column_for_text():
    query = fastlogit.fit([[0], [1], [2]], [0, 1, 0]).to_sql(("main", "t"), "sqlite")
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE t (other REAL)")
        with pytest.raises(sqlite3.OperationalError, match="no such column"):
            database.execute(query)
