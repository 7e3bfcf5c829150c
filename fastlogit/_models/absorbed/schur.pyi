import numpy as np

from ..._kernels.rows import Rows
from ..._kernels.storage import Storage

def dense_products(
    rows: Rows, start: int, stop: int, theta: np.ndarray, curvature: np.ndarray, out: np.ndarray
) -> None: ...
def eliminate_levels(
    rest: Storage,
    first: int,
    stop: int,
    starts: np.ndarray,
    curvature: np.ndarray,
    inverses: np.ndarray,
    dense: np.ndarray,
    places: np.ndarray,
    block: np.ndarray,
    diagonals: np.ndarray,
) -> None: ...
