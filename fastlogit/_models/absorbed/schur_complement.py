"""The Hessian of a model with absorbed factors. Nothing here is square in the largest one.

That one's block D is diagonal, so it is eliminated exactly. What is left is the Schur complement
C - Bᵀ D⁻¹ B. Its part for the terms and the small factors is factorised. Each other factor's part
is a graph's Laplacian, for which its diagonal stands, or else an approximate factor.
"""

from __future__ import annotations

import numpy as np

from ..._core.penalty import Penalty
from ..._data.design import Design, Sparse
from ..._kernels.pool import map_reduce, shard_rows
from ..._objective.batch import Batch
from ..._objective.block import CANCELLED, Elimination, Remainder
from ..._objective.sketches import weighted_gram
from .factors import Factors
from .graphs import Laplacian
from .schur import dense_products, eliminate_levels

UNDERFLOW = 1e-290


class SchurComplement(Elimination):
    """It is the Hessian itself if no factor is wide."""

    def __init__(self, penalty: Penalty, data: Batch, factors: Factors, theta: np.ndarray) -> None:
        self.factors, self.threads, self.largest = factors, data.threads, factors.features(0)
        self.is_hessian, self.curvature = not factors.wide, np.empty(data.shape.rows)
        first, is_movable = factors.first, penalty.is_movable()[:, 0]
        products = self._dense_products(data, theta)
        self.is_finite = bool(np.isfinite(products[:first]).all())
        self.inverses = _inverse(products[self.largest, 0] * is_movable[self.largest], 0)
        crossed = np.ascontiguousarray(products[self.largest, 1:])
        ordered = self.curvature.take(factors.order)
        self.coupling = Design(len(crossed), (crossed,), _by_level(factors, ordered))

        block, (whole, removed) = self._complement(products, crossed, ordered)
        curvatures = np.append(products.diagonal(), whole)
        curvatures[self.largest] = products[self.largest, 0]
        alone = curvatures.copy()  # What is left to each term once the levels have followed it.
        alone[factors.block] = np.maximum(block.diagonal(), CANCELLED * curvatures[factors.block])
        super().__init__(penalty, alone)
        remainder = Remainder(penalty, factors.block, block, curvatures[factors.block])
        self.keep(remainder, own_pivot=float(self.inverses[is_movable[self.largest]].all()))
        self.diagonal = _inverse((whole - removed) * is_movable[first:], CANCELLED * whole)
        self.laplacians: dict[int, tuple[Laplacian, np.ndarray]] = {}
        if factors.is_weak:
            self.strengthen()

    def can_strengthen(self) -> bool:
        return bool(self.factors.wide) and not self.laplacians

    def strengthen(self) -> None:
        if not self.can_strengthen():
            return
        self.factors.is_weak, is_free = True, self.diagonal > 0
        for index in self.factors.wide:
            self.laplacians[index] = _laplacian(self.factors, index, self.curvature, is_free)

    def _dense_products(self, data: Batch, theta: np.ndarray) -> np.ndarray:
        """The Hessian's columns for the intercept and the dense terms. It fills `curvature`."""
        shape, first = data.shape, self.factors.first

        def read_shard(rows: tuple[int, int]) -> np.ndarray:
            total = np.zeros((shape.n_features, first))
            dense_products(data, *rows, theta, self.curvature, total)
            return total

        time = 2 * shape.but(n_scores=first).pass_time(False)
        shards = shard_rows(shape.rows, time, shape.n_features * first)
        return map_reduce(read_shard, shards, self.threads)

    def _complement(
        self, products: np.ndarray, crossed: np.ndarray, curvature: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """(the block's upper triangle, the diagonals of C and Bᵀ D⁻¹ B for the sparse columns)"""
        factors, count, size = self.factors, len(self.factors.placed), len(self.factors.block)

        def eliminate(levels: tuple[int, int]) -> list[np.ndarray]:
            sums = [np.zeros((count, size)), np.zeros((2, factors.size))]
            eliminate_levels(
                factors.rest,
                *levels,
                starts=factors.starts,
                curvature=curvature,
                inverses=self.inverses,
                dense=crossed,
                places=factors.places,
                block=sums[0],
                diagonals=sums[1],
            )
            return sums

        time = 3.0 * len(curvature) * (1 + min(len(curvature) / len(crossed), count) / 4)
        shards = shard_rows(len(crossed), time, count * size + 2 * factors.size, align=1)
        rows, diagonals = map_reduce(eliminate, shards, self.threads, _add_each)
        block = np.zeros((size, size))
        np.add(rows[:, :count], rows[:, :count].T, out=block[:count, :count])
        block[:count, count:] = rows[:, count:] + products[factors.first + factors.placed, 1:]
        block.flat[: count * (size + 1) : size + 1] += np.subtract(*diagonals[:, factors.placed])
        removed = weighted_gram(
            Design(len(crossed), (crossed,)), self.inverses, False, self.threads
        )
        block[count:, count:] = np.triu(products[1 : factors.first, 1:] - removed[1:, 1:])
        return block, diagonals

    def apply(self, vector: np.ndarray) -> np.ndarray:
        factors = self.factors
        alone = vector[self.largest] * self.inverses[:, None]
        left = (vector - self.coupling.apply_transposed(alone, self.threads))[:, 0]
        solution = np.zeros(len(left))
        solution[factors.block] = self.remainder.solve(left[factors.block])
        for index in factors.wide:
            own = factors.features(index)
            if index in self.laplacians:
                laplacian, nodes = self.laplacians[index]
                laplacian.solve(ordered := np.append(left[own][nodes], 0))
                solution[own][nodes] = ordered[:-1]
            else:
                solution[own] = left[own] * self.diagonal[factors.spans[index]]
        coupled = self.coupling.apply(solution[:, None], threads=self.threads)[0]
        solution[self.largest] = (alone - coupled * self.inverses[:, None])[:, 0]
        return solution[:, None]


def _add_each(totals: list[np.ndarray], more: list[np.ndarray]) -> list[np.ndarray]:
    return [np.add(total, each, out=total) for total, each in zip(totals, more, strict=True)]


def _inverse(values: np.ndarray, floors: np.ndarray | float) -> np.ndarray:
    return np.divide(1, values, np.zeros(len(values)), where=values > floors + UNDERFLOW)


def _by_level(factors: Factors, curvature: np.ndarray) -> Sparse:
    """B for the sparse columns: the rows of each level become one, with repeated entries."""
    starts, indices, values, size = factors.rest.sparse
    if starts is None:
        width = indices.shape[1]
        entries = curvature if width == 1 else curvature.repeat(width)
        return Sparse(factors.starts * width, indices.ravel(), entries, size)
    return Sparse(starts[factors.starts], indices, values * curvature.repeat(np.diff(starts)), size)


def _laplacian(
    factors: Factors, index: int, curvature: np.ndarray, is_free: np.ndarray
) -> tuple[Laplacian, np.ndarray]:
    """And its nodes' levels. Those with the fewest rows go first, and the held ones are ground."""
    largest, span = factors.spans[0], factors.spans[index]
    rows = np.bincount(factors.codes[:, index], minlength=factors.size)[span]
    nodes = np.argsort(rows * np.random.default_rng(0).uniform(1, 1.5, len(rows)))
    nodes, skipped = nodes[is_free[span][nodes]], largest.stop - largest.start
    numbers = np.full(factors.size, skipped + len(nodes), np.int32)
    numbers[largest], numbers[span.start + nodes] = range(skipped), skipped + np.arange(len(nodes))
    ends = numbers.take(factors.codes.take([0, index], axis=1))
    return Laplacian(ends, curvature, skipped + len(nodes) + 1, skipped), nodes
