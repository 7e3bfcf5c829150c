import numpy as np

from .penalty import PenaltyKernel

def minimise_model(
    penalty: PenaltyKernel,
    hessian: np.ndarray,
    gradient: np.ndarray,
    theta: np.ndarray,
    small_gain: float,
) -> tuple[np.ndarray, float]: ...
