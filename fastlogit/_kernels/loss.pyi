import numpy as np

from .storage import Storage

class Rows:
    design: Storage
    labels: np.ndarray | None
    shares: np.ndarray | None
    weights: np.ndarray | None
    offset: np.ndarray | None
    def __init__(
        self,
        design: Storage,
        width: int,
        labels: np.ndarray | None,
        shares: np.ndarray | None,
        weights: np.ndarray | None,
        offset: np.ndarray | None,
    ) -> None: ...
    @property
    def width(self) -> int: ...
    def accumulate(
        self,
        start: int,
        stop: int,
        single: bool,
        theta: np.ndarray,
        step: np.ndarray | None = None,
        gradient: np.ndarray | None = None,
        product: np.ndarray | None = None,
        first: np.ndarray | None = None,
        second: np.ndarray | None = None,
        hessian: np.ndarray | None = None,
        survey: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None,
    ) -> tuple[float, float]: ...

def gram(
    design: Storage,
    start: int,
    stop: int,
    single: bool,
    weights: np.ndarray | None,
    out: np.ndarray,
) -> None: ...
