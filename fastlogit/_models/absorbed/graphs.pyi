from enum import IntEnum

import numpy as np

class Seen(IntEnum):
    FAILURE = 1
    SUCCESS = 2

def drop_constant_levels(codes: np.ndarray, outcomes: np.ndarray, n_levels: int) -> np.ndarray: ...
def find_components(
    codes: np.ndarray, first: int, second: int, outcomes: np.ndarray, n_levels: int
) -> np.ndarray: ...

class Laplacian:
    def __init__(
        self, ends: np.ndarray, weights: np.ndarray, n_nodes: int, n_skipped: int
    ) -> None: ...
    def solve(self, vector: np.ndarray) -> None: ...
