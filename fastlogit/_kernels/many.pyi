from enum import IntEnum

import numpy as np

from .penalty import PenaltyKernel
from .storage import Storage

class Result(IntEnum):
    UNSETTLED = 0
    CONVERGED = 1

def fit_ranges(
    design: Storage,
    labels: np.ndarray | None,
    shares: np.ndarray | None,
    weights: np.ndarray | None,
    offset: np.ndarray | None,
    places: np.ndarray,
    penalty: PenaltyKernel,
    tol: float,
    polish_rows: int,
    max_iter: int,
    thetas: np.ndarray,
    figures: np.ndarray,
) -> None: ...
