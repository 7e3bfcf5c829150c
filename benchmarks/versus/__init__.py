"""Each operation beside what a user would otherwise call.

A module here has `comparisons()`, which yields them one at a time, so that their data does not
pile up in memory.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

Rivals = Mapping[str, Callable[[], Any]]
PATIENCE = 2  # Seconds.


class Comparison(NamedTuple):
    name: str
    ours: Callable[[], Any]
    rivals: Rivals | Callable[[], Rivals]  # The latter where choosing them takes time.
    # Given our result and a rival's: asserts that ours is as good, and may return a remark.
    check: Callable[[Any, Any], str | None] | None = None


def cheapest(
    runs: Mapping[str, Iterable[Callable[[], Any]]], is_accurate: Callable[[Any], bool]
) -> Rivals:
    """For each rival, the first of its ever stricter runs that is accurate.

    One that is slower than another's accurate run is dropped. If none is accurate within our
    patience, their last runs stand, and understate our lead.
    """
    accurate, unfinished, limit = {}, {}, PATIENCE
    for name, ladder in runs.items():
        for run in ladder:
            start = time.perf_counter()
            result, seconds = run(), time.perf_counter() - start
            if is_accurate(result):
                accurate[name], limit = run, min(limit, 1.5 * seconds + 0.05)
                break
            unfinished[name] = run
            if seconds > limit:
                break
    return accurate or unfinished


def labels(rng: np.random.Generator, X: Any, classes: int = 2) -> np.ndarray:
    """From a logit model whose scores have a standard deviation of about 2."""
    scores = X @ rng.standard_normal((X.shape[1], classes))
    scores = 1.5 * (scores - scores.mean(axis=0)) / scores.std(axis=0)
    return (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
