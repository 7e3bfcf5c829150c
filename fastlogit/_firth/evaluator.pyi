import numpy as np

from .._core.loss import Loss
from .._core.penalty import Penalty
from .._core.solver import Solver
from .._kernels.rows import Rows
from .._objective.split import SplitEvaluator
from .leverage import FirthPenalty

class FirthEvaluator(SplitEvaluator):
    penalty: FirthPenalty
    largest_bend: float
    def __init__(self, n_features: int, pinned: np.ndarray | None = ...) -> None: ...
    def attach(self, rows: Rows) -> None: ...
    def write_sums(
        self, theta: np.ndarray, gradient: np.ndarray, hessian: np.ndarray | None
    ) -> float: ...
    def solver(self, loss: Loss, penalty: Penalty, max_iter: int) -> Solver: ...
