import numpy as np

from ..._kernels.rows import Rows

class GroupPass:
    def __init__(self, rows: Rows, starts: np.ndarray) -> None: ...
    def read(
        self,
        theta: np.ndarray,
        step: np.ndarray | None,
        limit: float,
        *,
        gradient: np.ndarray | None,
        diagonal: np.ndarray | None,
        gram: np.ndarray | None,
        residuals: np.ndarray | None,
    ) -> tuple[float, float, float]: ...
