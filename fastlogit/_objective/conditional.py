"""Conditional logit: the chance of each group's successes, given how many there are."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import gammaln

from .._data.design import Design, Sparse
from .._data.memory import require_memory
from .._kernels.conditional import GroupPass
from .._kernels.pool import map_reduce, shard_rows
from .batch import Batch
from .evaluation import Evaluation
from .family import Family, Hessian, as_units


class Conditional(Family):
    """The groups are runs of rows that begin at `starts`, and each one's rows share a weight."""

    has_intercept = False
    data: Batch

    def __init__(self, data: Batch, starts: np.ndarray) -> None:
        self.starts, self.sizes = starts, np.diff(starts)
        self.successes = np.add.reduceat(data.labels, starts[:-1], dtype=np.int32)
        self.is_informative = (self.successes > 0) & (self.successes < self.sizes)
        self.weights = (
            np.ones(len(self.sizes)) if data.weights is None else data.weights[starts[:-1]]
        )
        self.states = self.sizes * self.successes * self.is_informative
        self.work = float(self.states.sum())
        require_memory(
            64.0 * self.states.max(),
            f"The exact likelihood of a group of {self.sizes[self.states.argmax()]:,} rows",
            "In groups so large, fastlogit.fit with absorb has little bias.",
        )
        logs = gammaln(np.arange(1.0, self.sizes.max() + 2))
        sets = logs[self.sizes] - logs[self.successes] - logs[self.sizes - self.successes]
        super().__init__(data, 0, float(np.einsum("g,g->", self.weights, sets)))

    def sample(self, rows: int) -> Conditional | None:
        step = self.data.shape.rows // rows | 1
        firsts, sizes = self.starts[:-1:step], self.sizes[::step]
        starts = np.append(0, sizes.cumsum())
        chosen = np.arange(starts[-1]) + (firsts - starts[:-1]).repeat(sizes)
        part = Conditional(self.data.take(chosen, np.full(len(chosen), float(step))), starts)
        return part if part.loss.null_loss > 0 else None

    def sums(
        self, theta: np.ndarray, step: Any, limit: float, wants: str | None, residuals: Any = None
    ) -> Evaluation:
        data, shape, has_gram = self.data, self.data.shape, wants == "hessian"

        def read_shard(groups: tuple[int, int]) -> Evaluation:
            gradient = np.zeros(theta.shape)
            diagonal = np.zeros(theta.shape) if wants == "diagonal" else None
            gram = np.zeros((shape.n_features,) * 2) if has_gram else None
            work = GroupPass(data, self.starts[groups[0] : groups[1] + 1])
            totals = work.read(theta, step, limit, gradient, diagonal, gram, residuals)
            return Evaluation(*totals, gradient, None, diagonal, gram)

        time = shape.pass_time(False) + self.work * (2 + has_gram * shape.gram_time(False))
        shards = shard_rows(len(self.sizes), time / 4, shape.n_features ** (1 + has_gram), align=1)
        found = map_reduce(read_shard, shards, data.threads)
        if has_gram:
            nothing = np.zeros(0)
            found.hessian = Hessian(found.hessian, np.zeros((0, len(theta))), nothing, nothing)
        elif wants:
            found.first = np.zeros(theta.shape)
        return found

    def residuals(self, theta: np.ndarray) -> np.ndarray:
        """Each row's chance of success in its group, less its outcome."""
        self.sums(theta, None, np.inf, None, found := np.zeros(self.data.shape.rows))
        return found

    def margins(self, theta: np.ndarray, has_offset: bool) -> tuple[Any, ...]:
        return self._margins, theta, has_offset

    def _margins(self, batch: Batch, theta: np.ndarray, has_offset: bool) -> np.ndarray:
        """Each success's over the best failure, and each failure's under the worst success."""
        scores = batch.design.apply(
            theta, offset=batch.offset if has_offset else None, threads=batch.threads
        )[0][:, 0]
        is_success, firsts = batch.labels == 1, self.starts[:-1]
        best = np.maximum.reduceat(np.where(is_success, -np.inf, scores), firsts).repeat(self.sizes)
        worst = np.minimum.reduceat(np.where(is_success, scores, np.inf), firsts).repeat(self.sizes)
        is_used = (self.is_informative & (self.weights > 0)).repeat(self.sizes)
        return np.where(is_success, scores - best, worst - scores)[is_used]

    def scores(self, theta: np.ndarray) -> tuple[Any, ...]:
        return self._scores, theta

    def _scores(self, batch: Batch, theta: np.ndarray) -> Batch:
        from scipy.sparse import csr_array

        design, used = batch.design, np.flatnonzero(self.is_informative)
        adder = csr_array((self.residuals(theta), np.arange(design.n_rows), self.starts))[used]
        sparse = design.sparse and Sparse.of(adder @ design.sparse.to_csr())
        totals = Design(len(used), (adder @ design.dense_columns(),), sparse)
        return as_units(batch, totals, self.starts[used])
