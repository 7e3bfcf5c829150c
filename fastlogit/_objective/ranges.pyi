from typing import Any

import numpy as np

from .._core.solver import Solver
from .._kernels.loss import Meat
from .._kernels.storage import Storage

FIGURES: tuple[str, ...]

class RangeFits:
    def __init__(
        self,
        solver: Solver,
        *,
        tol: float | None = ...,
        polish_rows: int = ...,
        start: np.ndarray | None = ...,
        has_errors: bool = ...,
        meat: Meat = ...,
    ) -> None: ...
    def fit(
        self, design: Storage, *rows: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, Any]: ...
