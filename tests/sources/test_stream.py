"""A stream gives the fit of the same rows in memory."""

import sqlite3
import threading
import tracemalloc
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import assert_close, assert_optimal, draw_labels, fit_arguments
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastlogit
from fastlogit import Counts, fit, fit_stream
from fastlogit._sources import source


@pytest.fixture(autouse=True, params=["gathered", "apart"])
def either_way(request):
    if request.param == "apart":
        request.getfixturevalue("sources_stay_apart")


def in_batches(X, y, size=100, **per_row):
    def batches():
        batches.reads += 1
        for first in range(0, len(y), size):
            rows = slice(first, first + size)
            yield X[rows], y[rows], {name: values[rows] for name, values in per_row.items()}

    batches.reads = 0
    return batches


def by_label(X, y, **per_row):
    order = np.argsort(y, kind="stable")
    return {name: values[order] for name, values in {"X": X, "y": y, **per_row}.items()}


def assert_same_fit(model, expected):
    assert model.converged
    assert model.feature_names == expected.feature_names
    assert_array_equal(model.classes, expected.classes)
    assert_allclose(model.objective, expected.objective, 1e-6)
    assert_close(model.coef, expected.coef, 2e-3)
    assert_close(model.intercept, expected.intercept, 2e-3)


def shops(rows, levels, classes=2):
    rng = np.random.default_rng(0)
    popularity = 1 / np.arange(1, levels + 1)
    shop = np.sort(rng.choice(levels, rows, p=popularity / popularity.sum()))[::-1]
    size, age = rng.integers(3, size=rows), rng.normal(size=rows)
    effects = rng.normal(0, 0.5, (levels, classes))
    table = pd.DataFrame(
        {
            "shop": np.array([f"s{i:03}" for i in range(levels)])[shop],
            "year": 2000 + age,
            "size": pd.Categorical.from_codes(size, ["small", "medium", "large"], ordered=True),
        }
    )
    return table, draw_labels(rng, effects[shop] + np.outer(age + size, effects[0]))


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("solver", ["auto", "lbfgs", "newton", "newton-cg", "gd"])
def test_sorted_batches_with_weights_and_offsets_reach_the_optimum(classes, solver):
    data = by_label(**fit_arguments(900, 4, classes, extras=True))
    batches = in_batches(**data)
    model = fit_stream(batches, l2=0.5, solver=solver)
    assert_optimal(model, **data, l2=0.5)
    assert model.n_passes == batches.reads


@pytest.mark.parametrize(
    ("classes", "options"), [(2, {}), (2, {"l2": 1.0}), (2, {"l1": 300.0}), (5, {})]
)
def test_few_reads_suffice(classes, options):
    data = by_label(**fit_arguments(150_000, 12, classes))
    batches = in_batches(**data, size=20_000)
    assert_same_fit(fit_stream(batches, **options), fit(**data, **options))
    assert batches.reads <= 5


def test_few_reads_suffice_with_rare_levels():
    table, y = shops(150_000, 100)
    batches = in_batches(table, y, 30_000)
    assert_same_fit(fit_stream(batches), fit(table, y))
    assert batches.reads <= 6


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_levels_may_first_appear_in_the_last_batch(convert):
    table, y = shops(1200, 6, classes=3)
    table.loc[500:560, "shop"] = None
    table, y = convert(table), np.array(["b", "ccc", "a"])[y]
    assert_same_fit(fit_stream(in_batches(table, y)), fit(table, y))


def test_ordered_levels_keep_their_order_across_batches():
    table, y = shops(600, 2)
    order = np.argsort(-table["size"].cat.codes.to_numpy())
    model = fit_stream(in_batches(table.iloc[order], y[order], 50))
    assert model.feature_names[-2:] == ("size[medium]", "size[large]")


@pytest.mark.parametrize(
    "options",
    [{"intercept": False}, {"bounds": (0, None)}, {"l1": 5.0, "l2": 1.0}, {"reference": 0}],
)
def test_options_are_honoured(options):
    data = fit_arguments(classes=3)
    assert_same_fit(fit_stream(in_batches(**data), **options), fit(**data, **options))


@pytest.mark.parametrize(
    ("options", "per_row"),
    [
        ({"covariance": "classical"}, {}),
        ({"covariance": "robust"}, {"weights": 1 + np.arange(400) % 3}),
        ({"covariance": "classical", "firth": True}, {}),
        ({}, {"clusters": np.arange(400).astype(str).astype("U2")}),
    ],
)
def test_standard_errors(options, per_row):
    data = fit_arguments() | per_row
    batches = in_batches(**data)
    model, expected = fit_stream(batches, **options), fit(**data, **options)
    assert_close(model.summary().std_error, expected.summary().std_error, 1e-7)
    assert model.n_passes == batches.reads


def test_sparse_dense_and_empty_batches_mix():
    X, y = fit_arguments().values()
    X[X < 0.3] = 0
    parts = [([], []), (X[:90], y[:90]), (X[:0], y[:0]), (sparse.coo_array(X[90:]), y[90:])]
    assert_same_fit(fit_stream(lambda: parts), fit(X, y))


def test_wide_sparse_batches():
    rng = np.random.default_rng(0)
    X = sparse.random_array((3000, 20_000), density=1e-3, format="csr", random_state=rng)
    y = draw_labels(rng, X @ rng.normal(size=20_000))
    model = fit_stream(in_batches(X, y, 1000), l2=1.0)
    assert_allclose(model.objective, fit(X, y, l2=1.0).objective, 1e-6)


def test_float32_timestamps_keep_their_digits():
    X, y = fit_arguments().values()
    X = (X * 1e5 + 1.7e9).astype(np.float32)
    assert_allclose(fit_stream(in_batches(X, y)).objective, fit(X, y).objective, 1e-6)


def test_proportions_may_look_like_labels_in_some_batches():
    X, y = fit_arguments().values()
    y = np.where(np.arange(400) // 100 == 2, 0.2 + 0.5 * y, y)
    assert_same_fit(fit_stream(in_batches(X, y)), fit(X, y))


@pytest.mark.parametrize("classes", [["yes", "no"], ["c", "a", "b"]])
def test_counts(classes):
    X = fit_arguments()["X"]
    table = np.random.default_rng(0).poisson(np.exp(X[:, : len(classes)] / 2))
    parts = [(X[i : i + 200], Counts(table[i : i + 200], classes)) for i in (0, 200)]
    assert_same_fit(fit_stream(lambda: parts), fit(X, Counts(table, classes)))


def test_aliasing_and_separation_are_reported():
    X, y = fit_arguments().values()
    with pytest.warns(fastlogit.RankWarning, match="x4"):
        fit_stream(in_batches(np.column_stack([X, X[:, 0] - X[:, 1]]), y))
    with pytest.warns(fastlogit.SeparationWarning, match="x2"):
        fit_stream(in_batches(X, X[:, 2] > 0))


def test_each_read_may_shuffle_and_cut_the_rows_anew():
    (table, y), rng = shops(600, 5), np.random.default_rng(0)

    def batches():
        for rows in np.array_split(rng.permutation(600), rng.integers(2, 9)):
            yield table.iloc[rows], y[rows]

    assert_same_fit(fit_stream(batches), fit(table, y))


def test_a_source_may_refill_one_buffer():
    X, y = fit_arguments(2000).values()

    def batches():
        buffer = np.empty((100, 4))
        for part, labels, _ in in_batches(X, y)():
            buffer[:] = part
            yield buffer, labels

    assert_same_fit(fit_stream(batches), fit(X, y))


def test_a_source_may_be_tied_to_its_thread():
    X, y = fit_arguments(columns=1).values()
    database = sqlite3.connect(":memory:")
    database.execute("create table data (x, y)")
    database.executemany("insert into data values (?, ?)", np.column_stack([X, y]).tolist())

    def batches():
        cursor = database.execute("select * from data")
        while rows := cursor.fetchmany(100):
            yield np.array(rows)[:, :1], np.array(rows)[:, 1]

    assert_same_fit(fit_stream(batches), fit(X, y))
    database.close()


def test_a_source_may_start_to_refill_its_buffers_late():
    X, y, weights, offset = fit_arguments(20_000, extras=True).values()

    def batches():
        buffers = [np.empty((1000, 4)), np.empty(1000, int), np.empty(1000), np.empty(1000)]
        for first in range(0, 20_000, 1000):
            own = buffers if first >= 5000 else [buffer.copy() for buffer in buffers]
            for buffer, values in zip(own, (X, y, weights, offset), strict=True):
                buffer[:] = values[first : first + 1000]
            yield own[0], own[1], {"weights": own[2], "offset": own[3]}

    assert_same_fit(fit_stream(batches), fit(X, y, weights=weights, offset=offset))


def test_reading_overlaps_with_computing(monkeypatch):
    X, y = fit_arguments().values()
    next_was_requested, fingerprint = threading.Event(), source.fingerprint

    def waiting(piece):
        assert next_was_requested.wait(5)
        return fingerprint(piece)

    def batches():
        yield X[:200], y[:200]
        next_was_requested.set()
        yield X[200:], y[200:]

    monkeypatch.setattr(source, "fingerprint", waiting)
    assert_same_fit(fit_stream(batches), fit(X, y))


def test_only_a_few_batches_are_alive():
    X, y = fit_arguments(2000).values()
    alive = []

    def batches():
        for part, labels, _ in in_batches(X, y)():
            alive.append(weakref.ref(part := part.copy()))
            assert sum(batch() is not None for batch in alive) <= 3
            yield part, labels

    assert fit_stream(batches).converged


def test_fit_does_not_copy_a_memmap(tmp_path):
    X, y = fit_arguments(100_000, 50).values()
    np.save(tmp_path / "X.npy", X)
    mapped, expected = np.load(tmp_path / "X.npy", mmap_mode="r"), fit(X, y)
    tracemalloc.start()
    model = fit(mapped, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4
    assert_same_fit(model, expected)


def nudged(X):
    X = X.copy()
    X[7, 1] = np.nextafter(X[7, 1], 9)
    return X


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "change",
    [
        lambda X, y: (X[1:], y[1:]),
        lambda X, y: (X[:, 1:], y),
        lambda X, y: (X[:, ::-1], y),
        lambda X, y: (-X, y),
        lambda X, y: (nudged(X), y),
        lambda X, y: (X, y[::-1]),
        lambda X, y: (X, y + 1),
        lambda X, y: (X, y / 2),
    ],
)
def test_a_source_that_changes_is_an_error(change, storage):
    X, y = fit_arguments().values()
    versions = iter([(X, y)] + [change(X, y)] * 50)
    with pytest.raises(ValueError, match="changed between reads"):
        fit_stream(lambda: [(storage(X), y) for X, y in [next(versions)]])


def test_a_source_must_be_able_to_start_again():
    iterator = in_batches(**fit_arguments())()
    with pytest.raises(TypeError, match="function that returns a fresh iterator"):
        fit_stream(iterator)
    with pytest.raises(ValueError, match="exhausted: read 2"):
        fit_stream(lambda: iterator)
    with pytest.raises(ValueError, match="empty or exhausted"):
        fit_stream(lambda: iterator)


@pytest.mark.parametrize(
    ("name", "value"), [("X", np.nan), ("X", np.inf), ("y", np.nan), ("weights", -1)]
)
def test_errors_name_the_batch_and_row(name, value):
    data = {key: array.astype(float) for key, array in fit_arguments(extras=True).items()}
    data[name][207] = value
    with pytest.raises(ValueError, match=r"In batch 2: .*row 7\b"):
        fit_stream(in_batches(**data))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (lambda X, y: (X[:, :2], y), "columns are 2 in batch 1"),
        (lambda X, y: (X, y.astype(str)), "labels are not numbers in batch 1"),
        (lambda X, y: (X, y, {"weights": y}), "per-row options"),
        (lambda X, y: (X, y, {"weight": y}), "keys among"),
        (lambda X, y: (X, y / 4), "mixes proportions"),
        (lambda X, y: X, r"must be \(X, y\)"),
    ],
)
def test_unlike_batches_are_an_error(second, message):
    X, y = fit_arguments(classes=3).values()
    with pytest.raises((ValueError, TypeError), match=message):
        fit_stream(lambda: [(X, y), second(X, y)])


def test_problems_that_cannot_be_fitted_are_refused():
    X, y = fit_arguments(classes=3).values()
    with pytest.raises(TypeError, match="belongs to the batches"):
        fit_stream(in_batches(X, y), weights=np.ones(400))
    with pytest.raises(ValueError, match="offset must have 3"):
        fit_stream(in_batches(X, y, offset=X[:, 0]))
    with pytest.raises(ValueError, match="only one class"):
        fit_stream(in_batches(X, 0 * y))
    with pytest.raises(ValueError, match="all zero"):
        fit_stream(in_batches(X, y, weights=0 * y))
