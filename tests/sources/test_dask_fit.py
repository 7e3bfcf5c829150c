"""Dask collections give the fit of the same rows in memory."""

import os
import pickle
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, wait
from helpers import assert_close, assert_optimal, fit_arguments
from numpy.testing import assert_array_equal
from scipy import sparse

import fastlogit
from fastlogit._api.options import Options
from fastlogit._api.posing import read_problem


@pytest.fixture(scope="module")
def cluster():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster):
    with cluster.as_current():
        yield cluster


@pytest.fixture(params=["local", "cluster"])
def scheduler(request):
    return request.getfixturevalue("client") if request.param == "cluster" else None


def test_arrays_with_unlike_chunks(scheduler):
    data = fit_arguments(2000, 6, 3, extras=True)
    model = fastlogit.dask.fit(
        da.from_array(data["X"], (200, 4)),
        da.from_array(data["y"], 700),
        weights=data["weights"],
        offset=da.from_array(data["offset"], (500, 1)),
        l2=1.0,
    )
    assert_optimal(model, **data, l2=1.0)


def test_parquet_files_sorted_by_label_with_empty_partitions(scheduler, tmp_path):
    X, y = fit_arguments(1200, 2).values()
    table = pd.DataFrame({"a": X[:, 0], "kind": np.where(X[:, 1] > 0, "up", "down"), "y": y})
    table = table.sort_values(["y", "kind"], ignore_index=True).assign(row=range(1200))
    dd.from_pandas(table, npartitions=6).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    frame, table = frame[frame.row >= 200], table[200:]
    model = fastlogit.dask.fit(frame[["a", "kind"]], frame.y)
    expected = fastlogit.fit(table[["a", "kind"]], table.y)
    assert model.feature_names == ("a", "kind[up]")
    assert_close(model.coef, expected.coef, 1e-3)


def test_clusters_may_span_partitions(scheduler):
    (X, y), clusters = fit_arguments().values(), np.arange(400) % 37
    model = fastlogit.dask.fit(da.from_array(X, (40, 4)), y, clusters=clusters)
    expected = fastlogit.fit(X, y, clusters=clusters)
    assert_close(model.summary().std_error, expected.summary().std_error, 1e-7)


def test_sparse_blocks_and_counts():
    X = fit_arguments()["X"].clip(0)
    counts = fastlogit.Counts(np.random.default_rng(0).poisson(1 + X[:, :2]))
    model = fastlogit.dask.fit(da.from_array(X, (100, 4)).map_blocks(sparse.csr_array), counts)
    assert_close(model.coef, fastlogit.fit(X, counts).coef, 1e-3)


def test_errors_name_the_partition_and_row(scheduler):
    X, y = fit_arguments().values()
    X[207, 1] = np.nan
    with pytest.raises(ValueError, match=r"In partition 2: .*row 7, column 1"):
        fastlogit.dask.fit(da.from_array(X, 100), y)


def test_mismatched_arguments_are_refused():
    X, y = fit_arguments().values()
    frame = dd.from_pandas(pd.DataFrame(X), npartitions=4)
    with pytest.raises(TypeError, match="must be a Dask array"):
        fastlogit.dask.fit(X, y)
    with pytest.raises(ValueError, match="400 rows, but y has 399"):
        fastlogit.dask.fit(da.from_array(X), da.from_array(y[1:]))
    with pytest.raises(ValueError, match="4 partitions, but y has 2"):
        fastlogit.dask.fit(frame, da.from_array(y, 200))
    with pytest.raises(TypeError, match="y must be a Dask collection"):
        fastlogit.dask.fit(frame, y)


def test_a_prepared_partition_can_be_spilled():
    X, y = fit_arguments().values()
    batch = read_problem(X, y, weights=None, offset=None, options=Options()).data
    batch.clusters = np.arange(2), y
    copy = pickle.loads(pickle.dumps(batch))
    assert_array_equal(copy.design.panels[0], X)
    assert_array_equal(copy.clusters[1], y)


def test_partitions_stay_on_their_workers(client):
    X = da.random.default_rng(0).normal(size=(400_000, 20), chunks=(100_000, 20))
    X, y = client.persist([X, X[:, 0] + da.sin(1000 * X[:, 1]) * 3 > 0])
    wait([X, y])

    def sent():
        totals = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
        return sum(totals.values())

    before = sent()
    assert fastlogit.dask.fit(X, y).n_passes <= 5
    assert 0 < sent() - before < X.blocks[0].nbytes / 2


def test_a_worker_may_be_killed_in_the_middle(client):
    data = fit_arguments(60_000, 5)
    victims = list(client.run(os.getpid).values())[:1]

    def kill(iteration):
        if victims:
            os.kill(victims.pop(), signal.SIGKILL)

    X, y = da.from_array(data["X"], (10_000, 5)), da.from_array(data["y"], 10_000)
    model = fastlogit.dask.fit(X, y, callback=kill)
    assert model.n_iter > 1
    assert_optimal(model, **data)


def test_data_that_changes_on_a_cluster_is_refused():
    X, y = fit_arguments(60_000, 5).values()
    blocks = [da.from_delayed(dask.delayed(_shared_part)(i), (20_000, 5), float) for i in range(3)]

    def change(iteration):
        X[31_234, 2] += 1

    SHARED[:] = np.split(X, 3)
    with (
        Client(processes=False, n_workers=1, dashboard_address="127.0.0.1:0"),
        pytest.raises(ValueError, match="changed between reads"),
    ):
        fastlogit.dask.fit(da.concatenate(blocks), y, callback=change)


def test_a_partition_that_is_rebuilt_differently_is_refused(client):
    X = da.zeros((60_000, 2), chunks=(10_000, 2))
    X = X.map_blocks(lambda block: np.random.default_rng().normal(size=block.shape))
    victims = list(client.run(os.getpid).values())

    def kill(iteration):
        while victims:
            os.kill(victims.pop(), signal.SIGKILL)

    with pytest.raises(ValueError, match="changed between reads"):
        fastlogit.dask.fit(X, np.arange(60_000) % 3 == 0, callback=kill)


SHARED = []


def _shared_part(index):
    return SHARED[index]
