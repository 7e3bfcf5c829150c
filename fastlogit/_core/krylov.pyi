import numpy as np

from .evaluator import Evaluator
from .metric import Metric

def conjugate_gradients(
    evaluator: Evaluator,
    metric: Metric,
    theta: np.ndarray,
    vector: np.ndarray,
    forcing: float,
    max_products: int,
) -> np.ndarray: ...
