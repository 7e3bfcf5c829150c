from typing import Any

import numpy as np

from . import MaybeNone
from .storage import Storage

def pass_time(
    dense: float, row_bytes: float, entries: float, n_scores: float, use_float32: bool
) -> float: ...
def gram_time(dense: float, columns: float, entries: float, use_float32: bool) -> float: ...

class Rows:
    design: Storage
    labels: MaybeNone
    shares: MaybeNone
    weights: np.ndarray | None
    offset: np.ndarray | None
    n_scores: int
    def __init__(self, design: Storage, n_scores: int, *per_row: np.ndarray | None) -> None: ...
    def read(
        self, threads: int | None, use_float32: bool, theta: np.ndarray, *args: Any, **sums: Any
    ) -> tuple[float, float, float]: ...

def read_together(
    models: list[Any], threads: int | None, use_float32: bool, *arrays: np.ndarray
) -> None: ...
