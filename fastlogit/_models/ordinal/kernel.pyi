from typing import Any

import numpy as np

from ..._kernels.rows import Rows

FAR: float

class LevelPass:
    def __init__(
        self, rows: Rows, thresholds: np.ndarray, ruled_out: np.ndarray | None
    ) -> None: ...
    def read(
        self,
        start: int,
        stop: int,
        theta: np.ndarray,
        sums: Any,
        *,
        step: np.ndarray | None,
        moves: np.ndarray | None,
        limit: float,
    ) -> None: ...
