"""The Hessian of a model with absorbed factors. Nothing here is square in the largest one.

That one's block D is diagonal, so it is eliminated exactly. What is left is the Schur complement
C - Bᵀ D⁻¹ B. Its part for the terms and the small factors is factorised. Each other factor's part
is a graph's Laplacian, for which its diagonal stands, or else an approximate factor.
"""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_array

from .._core import tuning
from .._core.metric import Metric
from .._core.penalty import Penalty
from .._data.design import Design, Sparse
from .._data.memory import require_memory
from .._kernels.graphs import Laplacian
from .._kernels.linalg import cholesky, cholesky_solve
from .._kernels.pool import map_reduce, shard_rows
from .._kernels.schur import dense_products, eliminate_levels
from .batch import Batch, weighted_gram

CANCELLED = 1e-12  # The share of a column's curvature that rounding may leave of nothing.


class Factors:
    """The absorbed columns of a design, the largest first. Indices are among its sparse columns."""

    def __init__(self, design: Design, spans: list[slice]) -> None:
        self.spans = spans = sorted(spans, key=lambda span: span.start - span.stop)
        sparse, n, largest = Sparse(*design.sparse), design.n_rows, spans[0]
        self.size, self.first = sparse.columns, 1 + design.n_dense
        if sparse.starts is None:
            owners = [
                int(np.argmax((own.start <= sparse.indices[0]) & (sparse.indices[0] < own.stop)))
                for own in spans
            ]
            is_as_given = owners == list(range(sparse.indices.shape[1]))
            self.codes = sparse.indices if is_as_given else sparse.indices.take(owners, axis=1)
        else:
            matrix = sparse.to_csr()
            self.codes = np.column_stack(
                [matrix[:, own].indices + own.start for own in spans]
            ).astype(np.int32)
        # Turning a matrix is a counting sort.
        members = csr_array(
            (np.ones(n, bool), self.codes[:, 0], np.arange(n + 1, dtype=np.int32)), (n, self.size)
        ).tocsc()
        self.order = members.indices
        self.starts = members.indptr[largest.start : largest.stop + 1].astype(np.intp)
        if sparse.starts is None:
            rest = sparse._replace(
                indices=np.delete(sparse.indices, owners[0], axis=1).take(self.order, axis=0)
            )
        else:
            matrix = matrix[self.order]
            matrix.data[(largest.start <= matrix.indices) & (matrix.indices < largest.stop)] = 0
            matrix.eliminate_zeros()
            rest = Sparse.of(matrix)
        self.rest = Design(n, (), rest)  # The other sparse columns, level by level.
        self._choose_block(design)

    def _choose_block(self, design: Design) -> None:
        """The small factors go before the terms, so that a term is what aliasing drops."""
        is_term = np.ones(self.size, bool)
        for span in self.spans:
            is_term[span] = False
        self.terms = np.append(np.arange(1, self.first), self.first + np.flatnonzero(is_term))
        sizes, small, self.wide = np.diff(self.starts), np.zeros(0, np.intp), []
        for index in range(len(self.spans) - 1, 0, -1):
            span, budget = self.spans[index], tuning.SCHUR_BUDGET * (design.n_rows + 10_000)
            count = len(small) + span.stop - span.start
            if count**3 / 100 + np.square(np.minimum(sizes, count), dtype=float).sum() <= budget:
                small = np.append(small, np.arange(span.start, span.stop))
            else:
                self.wide.append(index)
        self.placed = np.append(small, np.flatnonzero(is_term))
        self.places = np.full(self.size, -1, np.int32)
        self.places[self.placed] = np.arange(len(self.placed))
        self.block = np.append(self.first + self.placed, np.arange(1, self.first))  # As features.
        require_memory(
            32.0 * (len(self.block) ** 2 + self.size * self.first),
            f"Absorbing beside {len(self.terms):,} other terms",
            "Absorb the largest of those categorical columns too, or use fewer columns.",
        )

    def features(self, index: int) -> slice:
        span = self.spans[index]
        return slice(self.first + span.start, self.first + span.stop)


class Elimination(Metric):
    """At one point. It is the Hessian itself if no factor is wide."""

    def __init__(
        self, penalty: Penalty, data: Batch, factors: Factors, theta: np.ndarray, is_weak: bool
    ) -> None:
        """`is_weak` says that the factors are too weakly connected for a diagonal."""
        super().__init__(penalty)
        self.factors, self.threads, self.largest = factors, data.threads, factors.features(0)
        first, shape, is_movable = factors.first, data.shape, penalty.is_movable()[:, 0]
        curvature = np.empty(shape.rows)

        def read_shard(rows: tuple[int, int]) -> np.ndarray:
            dense_products(
                data, *rows, theta, curvature, total := np.zeros((shape.n_features, first))
            )
            return total

        time = shape.rows * shape.but(n_scores=first).pass_time(False) / max(shape.rows, 1)
        products = map_reduce(
            read_shard, shard_rows(shape.rows, 2 * time, shape.n_features * first), self.threads
        )
        self.is_finite = bool(np.isfinite(products[:first]).all())
        self.inverses = _inverse(products[self.largest, 0] * is_movable[self.largest], 0)
        crossed, ordered = (
            np.ascontiguousarray(products[self.largest, 1:]),
            curvature.take(factors.order),
        )
        self.coupling = Design(len(crossed), (crossed,), _by_level(factors, ordered))

        block, (whole, removed) = self._complement(products, crossed, ordered)
        floors = CANCELLED * np.append(whole[factors.placed], products.diagonal()[1:])
        block.flat[:: len(block) + 1] += penalty.l2[factors.block, 0]
        held = np.flatnonzero(~is_movable[factors.block])
        block[held] = block[:, held] = 0
        cholesky(block, True, floors)
        self.factor, self.laplacians = block, {}
        self.diagonal = _inverse((whole - removed) * is_movable[first:], CANCELLED * whole)
        for index in factors.wide if is_weak else ():
            self.laplacians[index] = _laplacian(factors, index, curvature, self.diagonal > 0)

    def _complement(
        self, products: np.ndarray, crossed: np.ndarray, curvature: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """(the block's upper triangle, the diagonals of C and Bᵀ D⁻¹ B for the sparse columns)"""
        factors, count, size = self.factors, len(self.factors.placed), len(self.factors.block)

        def eliminate(levels: tuple[int, int]) -> list[np.ndarray]:
            sums = [np.zeros((count, size)), np.zeros((2, factors.size))]
            eliminate_levels(
                factors.rest, *levels, factors.starts, curvature, self.inverses, crossed,
                factors.places, *sums,
            )  # fmt: skip
            return sums

        time = 3.0 * len(curvature) * (1 + min(len(curvature) / len(crossed), count) / 4)
        shards = shard_rows(len(crossed), time, count * size + 2 * factors.size, align=1)
        rows, diagonals = map_reduce(
            eliminate,
            shards,
            self.threads,
            lambda a, b: [np.add(x, y, out=x) for x, y in zip(a, b, strict=True)],
        )
        block = np.zeros((size, size))
        np.add(rows[:, :count], rows[:, :count].T, out=block[:count, :count])
        block[:count, count:] = rows[:, count:] + products[factors.first + factors.placed, 1:]
        block.flat[: count * (size + 1) : size + 1] += np.subtract(*diagonals[:, factors.placed])
        removed = weighted_gram(
            Design(len(crossed), (crossed,)), self.inverses, False, self.threads
        )
        block[count:, count:] = np.triu(products[1 : factors.first, 1:] - removed[1:, 1:])
        return block, diagonals

    @property
    def dependent(self) -> np.ndarray:
        """The block's features that are held, or that the earlier ones determine."""
        return self.factors.block[self.factor.diagonal() == 0]

    def apply(self, gradient: np.ndarray) -> np.ndarray:
        factors = self.factors
        alone = gradient[self.largest] * self.inverses[:, None]
        left = (gradient - self.coupling.apply_transposed(alone, self.threads))[:, 0]
        solution = np.zeros(len(left))
        cholesky_solve(self.factor, inner := left[factors.block])
        solution[factors.block] = inner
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


def _inverse(values: np.ndarray, floors: np.ndarray | float) -> np.ndarray:
    return np.divide(1, values, np.zeros(len(values)), where=values > floors + 1e-290)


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
