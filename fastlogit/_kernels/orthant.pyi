from collections.abc import Callable, Reversible

import numpy as np

from .penalty import PenaltyKernel

def least_slope(penalty: PenaltyKernel, theta: np.ndarray, gradient: np.ndarray) -> np.ndarray: ...
def pull(penalty: PenaltyKernel, theta: np.ndarray, gradient: np.ndarray) -> np.ndarray: ...
def carry_on(
    penalty: PenaltyKernel, theta: np.ndarray, before: np.ndarray, after: np.ndarray
) -> np.ndarray: ...

class Orthant:
    held: np.ndarray
    def __init__(
        self, penalty: PenaltyKernel, theta: np.ndarray, gradient: np.ndarray, inverses: np.ndarray
    ) -> None: ...
    def direction(
        self,
        pairs: Reversible[tuple[np.ndarray, np.ndarray]],
        solve: Callable[[np.ndarray], np.ndarray],
    ) -> tuple[np.ndarray, float]: ...
