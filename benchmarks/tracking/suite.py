"""The tracked cases. Each takes milliseconds at most, so that two builds can take turns quickly."""

from collections.abc import Callable
from functools import partial

import pytest

from benchmarks.cases import Case
from benchmarks.tracking import calls

fit = partial(calls.fitting, "fit")
gradient = partial(calls.kernel, "nll_and_gradient")
BEYOND_CACHE = Case(400_000, 50)

ON_ONE_CORE = {
    "nll": partial(calls.kernel, "nll", Case(60_000, 8)),
    "gradient": partial(gradient, Case(20_000, 50)),
    "gradient-float32-F": partial(
        gradient, Case(40_000, 50, classes=2, dtype="float32", order="F")
    ),
    "gradient-softmax": partial(gradient, Case(8_000, 50, 10)),
    "gradient-sparse": partial(calls.sparse_gradient, Case(8_000, 200)),
    "hessian": partial(calls.kernel, "hessian", Case(8_000, 50)),
    "sigmoid": partial(calls.special, "sigmoid", Case(30_000, 10)),
    "softmax": partial(calls.special, "softmax", Case(20_000, 10)),
    "fit-small": partial(fit, Case(2_000, 10)),
    "fit-lbfgs": partial(fit, Case(5_000, 50), l2=1.0, solver="lbfgs"),
    "fit-l1": partial(fit, Case(2_000, 50), l1=20.0),
    "fit-firth": partial(fit, Case(2_000, 10), firth=True),
    "fit-text": partial(calls.text, 1_000, 5_000, 4, l2=0.1),
    "fit-text-l1": partial(calls.text, 2_000, 5_000, 2, l1=1.0),
    "fit-table": partial(calls.fit_table, Case(5_000, 10), covariance="robust"),
    "fit-absorbed": partial(calls.fit_table, Case(5_000, 5), absorb=["firm"]),
    "study": partial(calls.study, Case(2_000, 2)),
    "path": partial(calls.fitting, "fit_path", Case(1_000, 30), strengths=10),
    "path-wide": partial(calls.fitting, "fit_path", Case(100, 500), strengths=10),
    "cv": partial(calls.fitting, "fit_cv", Case(500, 10), strengths=5),
    "ordinal": partial(calls.fitting, "fit_ordinal", Case(5_000, 10, 4)),
    "conditional": partial(calls.conditional, Case(5_000, 10)),
    "scan": partial(calls.scan, Case(2_000, 5), 50),
    "stream": partial(calls.stream, Case(10_000, 10)),
    "dask": partial(calls.partitions, Case(2_000, 5)),
    "estimator": partial(calls.estimator, "LogisticRegression", Case(2_000, 10)),
    "estimator-cv": partial(calls.estimator, "LogisticRegressionCV", Case(200, 5)),
    "predict": partial(calls.predict, Case(20_000, 30), 20_000),
    "predict-one-row": partial(calls.predict, Case(1_000, 30), 1, calls=100),
    "save-and-load": partial(calls.save_and_load, Case(1_000, 30)),
    "to-sql": partial(calls.method, "to_sql", Case(1_000, 5), "rows"),
    "to-onnx": partial(calls.method, "to_onnx", Case(1_000, 5)),
}
ON_ALL_CORES = {
    "threads-softmax": partial(gradient, Case(20_000, 50, 10)),
    "threads-many": partial(calls.many, Case(40_000, 10), 200),
    "threads-labels": partial(calls.many_labels, Case(5_000, 30), 16),
    "threads-scan": partial(calls.scan, Case(5_000, 5), 100),
    "large-gradient": partial(gradient, BEYOND_CACHE),
    "large-fit": partial(fit, BEYOND_CACHE, l2=1.0),
    "large-predict": partial(calls.predict, BEYOND_CACHE, BEYOND_CACHE.rows),
}
CASES = ON_ONE_CORE | ON_ALL_CORES
# Cases of several milliseconds take only a share of the rounds.
LONG = {
    "fit-text",
    "fit-text-l1",
    "fit-table",
    "fit-absorbed",
    "study",
    "path-wide",
    "cv",
    "ordinal",
    "conditional",
    "scan",
    "stream",
    "dask",
    "estimator-cv",
    "to-sql",
    *ON_ALL_CORES,
}


@pytest.mark.parametrize("name", CASES)
def test_speed(time_in_turns: Callable[..., None], name: str) -> None:
    time_in_turns(CASES[name], name in ON_ALL_CORES, name in LONG)
