from enum import IntEnum
from typing import final

import numpy as np

from .certificate import Proof
from .directions import Direction
from .evaluator import Evaluator
from .loss import Loss
from .penalty import Penalty
from .preconditioner import Preconditioner

class Event(IntEnum):
    EVALUATE = 1
    PRECONDITIONER = 2
    ITERATED = 3
    REVIEW = 4
    PROOF = 5
    SUSPECT = 6
    DONE = 7

class Status(IntEnum):
    RUNNING = 0
    CONVERGED = 1
    MAX_ITER = 2
    STALLED = 3
    NOT_FINITE = 4

def accuracy_promise(n: float) -> float: ...
def direction_for(penalty: Penalty, has_only_diagonal: bool = ...) -> Direction: ...
def null_start(loss: Loss, penalty: Penalty) -> np.ndarray: ...

@final
class Solver:
    preconditioner: Preconditioner
    direction: Direction
    tol: float
    looseness: float
    review_at: float
    max_iter: int
    polishes: bool
    rate: float
    keeps_start: bool
    keeps_hessian: bool
    proves: bool
    proves_itself: bool
    is_watched: bool
    may_separate: bool
    wants_preconditioner: bool
    status: Status
    theta: np.ndarray
    gradient: np.ndarray
    value: float
    gap: float
    divergence: float
    estimate: float
    forecast: float
    uncorrected_gap: float
    is_stuck: bool
    excludes_separation: bool
    proof_is_interior: bool
    stalls: int
    n_iter: int
    def __init__(
        self, loss: Loss, penalty: Penalty, evaluator: Evaluator, tol: float, max_iter: int
    ) -> None: ...
    @property
    def proof(self) -> Proof | None: ...
    def use(self, preconditioner: Preconditioner, direction: Direction) -> None: ...
    def use_scoring(self) -> None: ...
    def use_newton(self) -> None: ...
    def will_correct(self, features: np.ndarray) -> None: ...
    def start(self, theta: np.ndarray | None = ...) -> None: ...
    def run(self, evaluates: bool = ...) -> int: ...
    def evaluate(self) -> None: ...
    def pending(self) -> tuple[np.ndarray, np.ndarray]: ...
    def supply(self, loss: float) -> None: ...
    def prove(
        self, rows: Evaluator, preconditioner: Preconditioner, max_products: int = ...
    ) -> bool: ...
    def prove_by_relaxed(self, relaxed: Proof | None) -> bool: ...
    def history(self, first: int = ...) -> list[tuple[float, float, int]]: ...
