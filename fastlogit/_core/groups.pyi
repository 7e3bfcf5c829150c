from typing import Any

import numpy as np

from .penalty import Penalty

class GroupPenalty(Penalty):
    labels: np.ndarray
    def __init__(
        self, l2: np.ndarray, limits: Any, pinned: np.ndarray | None, labels: np.ndarray
    ) -> None: ...
