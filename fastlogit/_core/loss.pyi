import numpy as np

class Loss:
    n_scores: int
    totals: np.ndarray
    null_loss: float

class Binomial(Loss): ...
class Multinomial(Loss): ...

def make_loss(n_scores: int, totals: np.ndarray, has_offset: bool) -> Loss: ...
