import numpy as np

class Loss:
    n_scores: int
    totals: np.ndarray
    null_loss: float

class Binomial(Loss): ...
class Multinomial(Loss): ...

class FittedNull(Loss):
    def __init__(self, totals: np.ndarray, theta: np.ndarray, null_loss: float) -> None: ...

def make_loss(n_scores: int, totals: np.ndarray, has_offset: bool) -> Loss: ...
