"""A problem as the solvers see it: sums over rows, wherever those are, and a penalty."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._core.penalty import Penalty
from .._kernels.rows import read_together
from .batch import Batch
from .block import Block, Elimination
from .compiled import RowEvaluator
from .evaluation import EXACT_HESSIAN, GRADIENT, Data, Evaluation, Request


class NonFiniteError(ArithmeticError):
    """The data gives NaN or infinity. The layer that knows X's names reports the cell."""


@dataclass(slots=True)
class WarmStart:
    """What one fit leaves for the next on the same columns. Only the solvers look inside."""

    hessian: Any = None
    factors: Any = None
    needs_columns: bool = False
    runs: np.ndarray | None = None
    sliding: Any = None
    sliding_budget: float = 0.0  # What a new one may cost.


class PlannedRead(NamedTuple):
    theta: np.ndarray
    request: Request
    sums: Evaluation


class Objective(RowEvaluator):
    planned: Request | None = None
    planned_read: PlannedRead | None = None  # The result of what was planned.
    _eliminated: tuple[np.ndarray, Elimination] | None = None
    is_bundled = False  # Whether its plain reads are shared, and cost a fraction of any other.

    def __init__(
        self, data: Data, penalty: Penalty, use_float32: bool = False, warm: WarmStart | None = None
    ) -> None:
        self.data, self.penalty, self.shape, self.warm = data, penalty, data.shape, warm
        self.is_in_memory = isinstance(data, Batch)
        # Whether the compiled reader evaluates it. The accelerators need that.
        self.is_fused = self.is_in_memory and data.family.is_logit
        self.loss = data.family.core_loss(data)
        block = data.block
        self.block: Block | None = block if block is not None and block.suits(data.shape) else None
        if penalty.n_features != data.shape.n_features:
            raise ValueError("The penalty has another shape than the rows.")
        rows = data if self.is_fused else None
        super().__init__(*penalty.shape, use_float32 and data.is_float32, rows, data.threads)

    def plan(self, request: Request | None) -> None:
        """The solver's next evaluation also gives this, which then costs no read of its own."""
        self.planned, self.is_compiled = request, self.is_fused and request is None

    def eliminated(self, theta: np.ndarray) -> Elimination:
        """The penalised Hessian, with the block eliminated. The last one is kept."""
        assert self.block is not None
        if self._eliminated is not None:
            at, known = self._eliminated
            if known.penalty is self.penalty and np.array_equal(at, theta):
                return known
        with np.errstate(all="ignore"):
            found = self.block.eliminate(self, self.penalty, theta)
        if not found.is_finite:
            raise NonFiniteError
        self._eliminated = theta, found
        return found

    def answer(
        self,
        theta: np.ndarray,
        step: np.ndarray | None,
        limit: float,
        wants_diagonal: bool,
        wants_hessian: bool,
    ) -> Evaluation:
        request = EXACT_HESSIAN if wants_hessian else Request(True, wants_diagonal, None, limit)
        if self.planned is None or step is not None or wants_hessian:
            return self._read(theta, step, request)
        self.planned_read = PlannedRead(theta, self.planned, self._read(theta, None, self.planned))
        self.plan(None)
        return self.planned_read.sums

    def evaluate(self, theta: np.ndarray, request: Request = GRADIENT) -> Evaluation:
        """The loss's sums, without the penalty."""
        self.n_passes += 1
        return self._read(theta, None, request)

    def _read(self, theta: np.ndarray, step: np.ndarray | None, request: Request) -> Evaluation:
        with np.errstate(all="ignore"):
            return self.data.reduce(Batch.evaluate, theta, step, request, self.use_float32)

    def neighbours(self) -> np.ndarray:
        """For each feature, the last earlier one that may share a row with it."""
        return self.data.reduce(_neighbours, combine=np.maximum)

    def norms_and_sums(self, theta: np.ndarray) -> tuple[np.ndarray, Evaluation]:
        """Each feature's √Σ weight · x² times the family's reach, and the loss's sums.

        The rows are in memory.
        """
        data: Any = self.data
        design, sums = data.design.canonical(), self.evaluate(theta, Request(diagonal=True))
        is_flat = self.is_fused and not (data.has_offset or theta[1:].any())
        if is_flat and design is data.design:
            diagonal = np.einsum("jk->j", sums.diagonal)  # Every row has the same curvature.
        else:
            self.n_passes += 1
            zero = np.zeros((1 + design.n_columns, 1))
            diagonal = data.flat(design=design).diagonal(zero, False)[:, 0]
        total = data.shape.rows if data.weights is None else data.weights.sum()
        norms = np.sqrt(diagonal * (total / diagonal[0])) * data.family.reach()
        return np.pad(norms, (0, data.shape.thresholds)), sums

    def null_loss(self) -> float:
        """Of the model with at most an intercept and no offset."""
        if self.penalty.is_movable()[0].any():
            return self.loss.null_loss
        return float(self.data.class_weights.sum()) * math.log(len(self.data.class_weights))


def _neighbours(batch: Batch) -> np.ndarray:
    return batch.design.neighbours(batch.threads)


def evaluate_together(
    batches: list[Batch], thetas: list[np.ndarray] | None, use_float32: bool, threads: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """(losses, gradients) of batches that have the same design, in one read of it.

    Without `thetas`, the scores are the offsets.
    """
    shape = batches[0].shape.n_features, len(batches), batches[0].n_scores
    theta = np.zeros(shape) if thetas is None else np.stack(thetas, axis=1)
    gradients, losses = np.empty(theta.shape), np.empty(len(batches))
    read_together(batches, threads, use_float32, theta, gradients, losses)
    return losses, np.ascontiguousarray(gradients.swapaxes(0, 1))
