import numpy as np

class History:
    scale: float
    def __init__(self, size: int, capacity: int) -> None: ...
    def clear(self) -> None: ...
    def direction(
        self,
        step: np.ndarray | None,
        gradient: np.ndarray,
        solved: np.ndarray,
        shards: int = 1,
        threads: int = 1,
    ) -> tuple[np.ndarray, float, float]: ...
