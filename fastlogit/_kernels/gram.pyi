import numpy as np

from .storage import Storage

def gram(
    design: Storage,
    start: int,
    stop: int,
    use_float32: bool,
    weights: np.ndarray | None,
    out: np.ndarray,
) -> None: ...
def transposed_product(
    design: Storage, start: int, stop: int, factors: np.ndarray, out: np.ndarray
) -> None: ...
