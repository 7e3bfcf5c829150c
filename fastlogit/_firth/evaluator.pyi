import numpy as np

from .._core.loss import Loss
from .._core.penalty import Penalty
from .._core.solver import Solver
from .._objective.split import SplitEvaluator

class FirthEvaluator(SplitEvaluator):
    def __init__(self, n_features: int, pinned: np.ndarray | None = ...) -> None: ...
    def solver(self, loss: Loss, penalty: Penalty, max_iter: int) -> Solver: ...
