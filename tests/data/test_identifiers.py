"""A y that names rows, and not classes, is refused before any fitting."""

import dask.array as da
import numpy as np
import pytest

import fastlogit
from fastlogit._data.targets import read_target
from fastlogit._objective.logit import Logit
from fastlogit._sources.source import ReadOptions
from fastlogit._sources.stream import Stream

N = 30_000
X, IDS = np.random.default_rng(0).normal(size=(N, 2)), np.arange(N)


def batches(y, size, weights=None):
    return lambda: (
        (X[i : i + size], y[i : i + size], {"weights": weights}) for i in range(0, N, size)
    )


ENTRIES = {
    "fit": lambda y: fastlogit.fit(X, y, l2=1),
    "weighted": lambda y: fastlogit.fit(X, y, l2=1, weights=5),
    "path": lambda y: fastlogit.fit_path(X, y),
    "cv": lambda y: fastlogit.fit_cv(X, y),
    "groups": lambda y: fastlogit.fit_many(X, y, groups=IDS % 3),
    "stacked": lambda y: fastlogit.fit_many(X, np.array([y, y[::-1]])),
    "stream": lambda y: fastlogit.fit_stream(batches(y, 1000, weights=5)),
    "dask": lambda y: fastlogit.dask.fit(da.from_array(X, (5000, 2)), da.from_array(y, 5000)),
    "estimator": lambda y: fastlogit.LogisticRegression().fit(X, y),
    "estimator_cv": lambda y: fastlogit.LogisticRegressionCV().fit(X, y),
}


@pytest.mark.parametrize("kind", [int, float, str])
@pytest.mark.parametrize("entry", ENTRIES)
def test_every_entry_point_refuses_them(entry, kind):
    with pytest.raises(ValueError, match="30,000 classes.*only one row.*identifier"):
        ENTRIES[entry](IDS.astype(kind))


@pytest.mark.parametrize(
    ("lone", "paired", "is_refused"),
    [(10_000, 0, False), (10_001, 0, True), (6000, 6000, False), (6001, 6000, True)],
)
def test_it_takes_many_classes_and_most_with_one_row(lone, paired, is_refused):
    y = np.append(np.arange(lone + paired), np.arange(paired))
    if is_refused:
        with pytest.raises(ValueError, match="identifier"):
            read_target(y, 3, len(y))
    else:
        assert len(read_target(y, 0.5, len(y)).classes) == lone + paired


def test_a_stream_is_judged_whole():
    """Each batch has every class once."""
    source = Stream(
        batches(IDS % 15_000, 15_000, weights=0.5),
        ReadOptions(centring=True, reference=None, missing="error", threads=1, family=Logit),
    )
    assert len(source.layout.classes) == 15_000
