import numpy as np

from .penalty import Penalty
from .preconditioner import Dense, Preconditioner

def exclusive_runs(neighbours: np.ndarray) -> np.ndarray: ...

class Diagonal(Preconditioner):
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
