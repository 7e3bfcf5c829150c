import numpy as np

from .metric import Dense, Metric
from .penalty import Penalty

def exclusive_runs(neighbours: np.ndarray) -> np.ndarray: ...

class Diagonal(Metric):
    def __init__(
        self,
        penalty: Penalty,
        first: np.ndarray,
        second: np.ndarray,
        runs: np.ndarray,
        border: Dense | None = ...,
        threads: int = ...,
    ) -> None: ...
    def centring(self) -> tuple[np.ndarray, np.ndarray]: ...
