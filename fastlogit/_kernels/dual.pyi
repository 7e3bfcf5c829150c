import numpy as np

from .rows import Rows

class DualAscent:
    n_steps: int
    chances: np.ndarray
    theta: np.ndarray
    penalty: float
    def __init__(self, rows: Rows, l2: float, intercepts: np.ndarray | None) -> None: ...
    def epoch(self) -> float: ...
