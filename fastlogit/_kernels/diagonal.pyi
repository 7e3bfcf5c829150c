import numpy as np

from .penalty import PenaltyKernel

def exclusive_runs(neighbours: np.ndarray) -> np.ndarray: ...

class CentredDiagonal:
    means: np.ndarray
    inverses: np.ndarray
    def __init__(
        self,
        penalty: PenaltyKernel,
        first: np.ndarray,
        second: np.ndarray,
        runs: np.ndarray,
        held: np.ndarray | None,
        least: float,
    ) -> None: ...
    def solve(self, vector: np.ndarray) -> np.ndarray: ...
    def ridge_bound(self, vector: np.ndarray) -> float: ...
