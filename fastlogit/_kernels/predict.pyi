from enum import IntEnum

import numpy as np

from .storage import Storage

class Output(IntEnum):
    SCORES = 0
    PROBABILITIES = 1
    LOG_PROBABILITIES = 2
    CLASSES = 3
    SQUARED_SCORES = 4

def predict(
    design: Storage,
    start: int,
    stop: int,
    theta: np.ndarray,
    offset: np.ndarray | None,
    kind: Output,
    out: np.ndarray,
) -> bool: ...
def predict_few(X: object, coef: object, intercept: object, kind: Output) -> np.ndarray | None: ...
