"""Each operation beside what a user would otherwise call.

A module here has `comparisons()`, which yields them one at a time, so that their data does not
pile up in memory.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

Rivals = Mapping[str, Callable[[], Any]]
PATIENCE = 3  # Seconds.


class Comparison(NamedTuple):
    name: str
    ours: Callable[[], Any]
    rivals: Rivals | Callable[[], Rivals]  # The latter where choosing them takes time.
    # Given our result and a rival's: asserts that ours is as good, and may return a remark.
    check: Callable[[Any, Any], str | None] | None = None


def cheapest(
    runs: Mapping[str, Iterable[Callable[[], Any]]], error: Callable[[Any], float]
) -> Rivals:
    """For each rival, the first of its ever stricter runs whose `error` is at most 1.

    One that is slower than another's accurate run is dropped. If none is accurate within our
    patience, the quickest run within twice the least error stands.
    """
    accurate, tried, limit = {}, [], PATIENCE
    for name, ladder in runs.items():
        for run in ladder:
            start = time.perf_counter()
            result, seconds = run(), time.perf_counter() - start
            tried.append((seconds, error(result), {name: run}))
            if tried[-1][1] <= 1:
                accurate[name], limit = run, min(limit, 1.5 * seconds + 0.05)
            if name in accurate or seconds > limit:
                break
    least = min(error for _, error, _ in tried)
    near = [(seconds, rival) for seconds, error, rival in tried if error <= 2 * least]
    return accurate or min(near, key=lambda pair: pair[0])[1]


def labels(rng: np.random.Generator, X: Any, classes: int = 2) -> np.ndarray:
    """From a logit model whose scores have a standard deviation of about 2."""
    scores = X @ rng.standard_normal((X.shape[1], classes))
    scores = 1.5 * (scores - scores.mean(axis=0)) / scores.std(axis=0)
    return (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
