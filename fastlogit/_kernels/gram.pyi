import numpy as np

from .storage import Storage

def gram(
    design: Storage,
    start: int,
    stop: int,
    single: bool,
    weights: np.ndarray | None,
    out: np.ndarray,
) -> None: ...
def gram_product(
    design: Storage,
    start: int,
    stop: int,
    single: bool,
    weights: np.ndarray | None,
    vectors: np.ndarray,
    out: np.ndarray,
    diagonal: np.ndarray,
) -> None: ...
