import numpy as np

from .rows import Rows

def firth_slopes(
    rows: Rows, start: int, stop: int, theta: np.ndarray, root: np.ndarray, gradient: np.ndarray
) -> None: ...
