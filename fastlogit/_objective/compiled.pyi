from typing import Any

import numpy as np

from .._core.evaluator import Evaluator
from .._core.solver import Solver
from .._kernels.storage import Storage

class RowEvaluator(Evaluator):
    is_compiled: bool
    def __init__(
        self,
        n_features: int,
        n_scores: int,
        use_float32: bool = ...,
        rows: Any = ...,
        threads: int | None = ...,
    ) -> None: ...

def fit_ranges(
    solver: Solver,
    design: Storage,
    labels: np.ndarray | None,
    shares: np.ndarray | None,
    weights: np.ndarray | None,
    offset: np.ndarray | None,
    places: np.ndarray,
    tol: float,
    polish_rows: int,
) -> tuple[np.ndarray, np.ndarray]: ...
