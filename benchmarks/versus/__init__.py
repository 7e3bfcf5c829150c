"""Each operation beside what a user would otherwise call.

A module here has `comparisons()`, which yields them one at a time, so that their data does not
pile up in memory.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np


class Comparison(NamedTuple):
    name: str
    ours: Callable[[], Any]
    rivals: Mapping[str, Callable[[], Any]]
    # Given our result and a rival's: asserts that ours is as good, and may return a remark.
    check: Callable[[Any, Any], str | None] | None = None


def labels(rng: np.random.Generator, X: Any, classes: int = 2) -> np.ndarray:
    """From a logit model whose scores have a standard deviation of about 2."""
    scores = X @ rng.standard_normal((X.shape[1], classes))
    scores = 1.5 * (scores - scores.mean(axis=0)) / scores.std(axis=0)
    return (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
