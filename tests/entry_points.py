"""Every entry point as a function of (X, y, options), on the tables of each library."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastlogit

N = 300
ROW = np.arange(N)
PER_ROW = ("weights", "sampling_weights", "offset", "clusters")
LIBRARIES = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
}
RIDGE = {"l1_ratio": 0.0, "strengths": [1.0]}


def by_path(X, y, l2=1, standardize=False, **options):
    return fastlogit.fit_path(
        X, y, **RIDGE, penalty_factors=l2, standardize=standardize, **options
    )[0]


def by_cv(X, y, l2=1, standardize=False, **options):
    return fastlogit.fit_cv(
        X, y, **RIDGE, penalty_factors=l2, standardize=standardize, **options
    ).model


def by_stream(X, y, **options):
    per_row = {name: options.pop(name) for name in PER_ROW if name in options}

    def batches():
        for rows in (slice(0, 100), slice(100, 200), slice(200, N)):
            yield X[rows], cut(y, rows), {name: cut(own, rows) for name, own in per_row.items()}

    return fastlogit.fit_stream(batches, **{"l2": 1} | options)


def cut(values, rows):
    return values if isinstance(values, str | int) else values[rows]


def by_dask(X, y, **options):
    def spread(values):
        is_pandas = isinstance(values, pd.Series | pd.DataFrame)
        parts = (values.iloc[first : first + 100] for first in range(0, N, 100))
        return (
            dd.from_map(lambda part: part, list(parts), meta=values.iloc[:0])
            if is_pandas
            else values
        )

    options |= {name: spread(options[name]) for name in PER_ROW if name in options}
    return fastlogit.dask.fit(spread(X), spread(y), **{"l2": 1} | options)


def by_estimator(kind, **settings):
    def fit(X, y, weights=None, **options):
        return kind(**settings, **options).fit(X, y, weights).model_

    return fit


FUNCTIONS = {
    "fit": lambda X, y, **options: fastlogit.fit(X, y, **{"l2": 1} | options),
    "path": by_path,
    "cv": by_cv,
    "many": lambda X, y, **options: fastlogit.fit_many(X, y, np.zeros(N), **{"l2": 1} | options)[0],
    "stream": by_stream,
    "dask": by_dask,
}
ESTIMATORS = {
    "estimator": by_estimator(fastlogit.LogisticRegression),
    "estimator_cv": by_estimator(fastlogit.LogisticRegressionCV, Cs=[1.0], cv=2),
}


class Entry:
    def __init__(self, name, library):
        self.name, self.convert = name, LIBRARIES[library]
        self.is_estimator = name in ESTIMATORS

    def __call__(self, frame, y="y", **options):
        return (FUNCTIONS | ESTIMATORS)[self.name](self.convert(frame), y, **options)

    def doubts(self, match):
        """What is ambiguous is refused, except that the estimators go on as scikit-learn does."""
        if self.is_estimator:
            return pytest.warns(UserWarning, match=match)
        return pytest.raises(ValueError, match=match)


def entries(names, libraries=LIBRARIES):
    pairs = [(n, lib) for n in sorted(names) for lib in libraries if n != "dask" or lib == "pandas"]
    return pytest.mark.parametrize("entry", [Entry(*p) for p in pairs], ids=map("-".join, pairs))


everywhere, in_functions = entries(FUNCTIONS | ESTIMATORS), entries(FUNCTIONS)
from_pandas = entries(FUNCTIONS | ESTIMATORS, ["pandas"])
