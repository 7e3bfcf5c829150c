import numpy as np

from .storage import Storage

def find_neighbours(design: Storage, start: int, stop: int) -> np.ndarray: ...
def keep_columns(
    design: Storage, start: int, stop: int, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
