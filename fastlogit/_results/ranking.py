"""Each row's highest scores among many binary models, from tiles of rows and models."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._data.design import Design
from .._data.matrices import refuse_values
from .._data.memory import require_memory
from .._data.schema import Schema
from .._kernels.pool import map_reduce

TILE_MODELS = 64  # Their coefficients for the common columns then stay in cache.
TILE_ROWS = 2048
FEW = 16  # Up to this k, finding the largest k times is quicker than a partition.
LOWEST = np.finfo(float).min  # A model of one class scores this, and an invalid one less.

Terms = Callable[[slice], tuple[np.ndarray, np.ndarray]]  # (coef, intercept) of some models.


def top_scores(
    design: Design, schema: Schema, terms_of: Terms, count: int, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """(models, scores), each (rows, k), in falling order."""
    n, size = design.n_rows, max(TILE_MODELS, k)
    require_memory(48.0 * n * k, "The result", "Predict in batches, or use a smaller k.")
    places, best = np.zeros((n, k), np.intp), np.full((n, k), -np.inf)
    parts = [
        (slice(i, i + TILE_ROWS), design.take(np.s_[i : i + TILE_ROWS]))
        for i in range(0, n, TILE_ROWS)
    ]

    def merge(part: tuple[slice, Design]) -> int:
        rows, own = part
        scores, is_finite = own.apply(theta, threads=1)
        if not is_finite:
            refuse_values(design, schema)
        scores += intercepts
        # Once a few tiles have gone by, most rows keep what they have.
        changed = np.flatnonzero(scores.max(axis=1) > best[rows].min(axis=1))
        scores, changed = np.hstack([best[rows][changed], scores[changed]]), rows.start + changed
        chosen, best[changed] = _largest(scores, k)
        kept = np.take_along_axis(places[changed], chosen.clip(max=k - 1), 1)
        places[changed] = np.where(chosen < k, kept, chosen - k + first)
        return 0

    for first in range(0, count if n else 0, size):
        coef, intercept = terms_of(slice(first, first + size))
        theta = schema.to_theta(np.nan_to_num(coef[:, 0]), np.zeros(len(coef)), design.n_columns)
        intercepts = np.nan_to_num(intercept[:, 0], nan=-np.inf, neginf=LOWEST)
        map_reduce(merge, parts, None)
    order = np.lexsort((places, -best))
    return np.take_along_axis(places, order, 1), np.take_along_axis(best, order, 1)


def _largest(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """(places, values) of each row's k largest, in any order. It may overwrite `scores`."""
    if k > FEW:
        places = np.argpartition(scores, -k, axis=1)[:, -k:]
        return places, np.take_along_axis(scores, places, 1)
    rows, found = np.arange(len(scores)), []
    for _ in range(k):
        place = scores.argmax(axis=1)
        found.append((place, scores[rows, place]))
        scores[rows, place] = -np.inf
    places, values = map(np.column_stack, zip(*found, strict=True))
    return places, values
