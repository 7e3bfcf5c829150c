import numpy as np

from . import MaybeNone

class PenaltyKernel:
    l2: np.ndarray
    l1: MaybeNone
    lower: MaybeNone
    upper: MaybeNone
    pinned: np.ndarray | None
    shiftable: np.ndarray | None
    def __init__(
        self,
        width: int,
        l2: np.ndarray,
        l1: np.ndarray | None,
        lower: np.ndarray | None,
        upper: np.ndarray | None,
        pinned: np.ndarray | None,
        shiftable: np.ndarray | None,
    ) -> None: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    def penalise(self, theta: np.ndarray, gradient: np.ndarray) -> float: ...
    def l1_change(self, theta: np.ndarray, step: np.ndarray) -> float: ...
    def advance(self, theta: np.ndarray, step: np.ndarray) -> np.ndarray: ...
    def centre_classes(self, step: np.ndarray) -> None: ...
    def assemble(self, pairs: np.ndarray, gradient: np.ndarray, value: float) -> np.ndarray: ...
