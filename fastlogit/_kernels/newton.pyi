import numpy as np

from .loss import Rows
from .penalty import PenaltyKernel

def fit_small(
    rows: Rows,
    penalty: PenaltyKernel,
    theta: np.ndarray,
    tol: float,
    max_iter: int,
    rough: bool,
    single: bool,
    null_weight: float,
) -> tuple[bool, float, int, list[tuple[float, float]]]: ...
