import numpy as np

from .._kernels.rows import Rows

PROVING_BEND: float

class FirthPenalty:
    ceiling: float
    least_pivot: float
    def __init__(self, size: int, pinned: np.ndarray | None = ...) -> None: ...
    def value(self, triangle: np.ndarray) -> float: ...
    def inverse_root(self) -> np.ndarray: ...

def add_row_derivatives(
    rows: Rows,
    start: int,
    stop: int,
    theta: np.ndarray,
    root: np.ndarray,
    gradient: np.ndarray,
    curvature: np.ndarray | None = ...,
    variances: np.ndarray | None = ...,
) -> float: ...
