import numpy as np

from .evaluator import Evaluator
from .preconditioner import Preconditioner

def conjugate_gradients(
    evaluator: Evaluator,
    preconditioner: Preconditioner,
    theta: np.ndarray,
    vector: np.ndarray,
    forcing: float,
    max_products: int,
) -> np.ndarray: ...
