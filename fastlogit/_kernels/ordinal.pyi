from typing import Any

import numpy as np

from .rows import Rows

def read_ordinal(
    rows: Rows,
    start: int,
    stop: int,
    theta: np.ndarray,
    thresholds: np.ndarray,
    step: np.ndarray | None,
    moves: np.ndarray | None,
    limit: float,
    gradient: np.ndarray,
    by_level: np.ndarray,
    first: np.ndarray | None,
    diagonal: np.ndarray | None,
    gram: np.ndarray | None,
    crossed: Any,
) -> tuple[float, float, float]: ...
