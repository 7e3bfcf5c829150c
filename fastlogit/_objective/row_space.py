"""Products among the rows of a batch, for data with more columns than rows."""

from __future__ import annotations

import numpy as np

from .._data.design import Design, Sparse
from .._kernels.linalg import unfold_pairs
from .._kernels.predict import Output
from .batch import Batch
from .sketches import weighted_gram

ALIKE_RATIO = 30  # Products are reused while no column's weight has changed by more than this.
LEAST_TAIL = 1e-150  # Of the probabilities. The product of two such does not underflow.


class RowSpace:
    weights: np.ndarray | None = None

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        design = batch.design
        # As the columns of a design, the rows can use the Gram kernel.
        self.parts = [Design(1 + design.n_dense, (design.dense_columns().T,))]
        if design.sparse is not None:
            transposed = Sparse.of(design.sparse.to_csr().T.tocsr())
            self.parts.append(Design(design.sparse.columns, (), transposed))

    def inner_products(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Σ weights[j] x[j] x'[j] for each two rows, and the weights: the last, if alike."""
        if self.weights is None or not _are_alike(weights, self.weights):
            own = np.split(weights, [self.parts[0].n_rows])
            total = sum(
                weighted_gram(part, some, False, self.batch.threads)
                for part, some in zip(self.parts, own, strict=False)
            )
            self.products = unfold_pairs(total[None], 1)[1:, 1:]  # type: ignore[index]
            self.weights = weights
        return self.products, self.weights

    def curvature_roots(self, theta: np.ndarray) -> np.ndarray:
        """(rows, scores, classes - 1): each row's Cholesky factor of weight · (diag p - p pᵀ)."""
        batch = self.batch
        p = batch.design.apply(theta, Output.PROBABILITIES, batch.offset, batch.threads)[0]
        tails = np.maximum(p[:, ::-1].cumsum(axis=1)[:, ::-1], LEAST_TAIL)
        scales = np.sqrt(p[:, :-1] / (tails[:, :-1] * tails[:, 1:]))
        if batch.weights is not None:
            scales *= np.sqrt(batch.weights)[:, None]
        roots = np.tril(-p[:, :, None] * scales[:, None, :], -1)
        np.einsum("ikk->ik", roots[:, :-1])[:] = tails[:, 1:] * scales
        return roots[:, -batch.n_scores :]

    def scores(self, theta: np.ndarray) -> np.ndarray:
        return self.batch.design.apply(theta, threads=self.batch.threads)[0]

    def combination(self, factors: np.ndarray) -> np.ndarray:
        return self.batch.design.apply_transposed(factors, self.batch.threads)


def _are_alike(new: np.ndarray, old: np.ndarray) -> bool:
    return bool(((new <= ALIKE_RATIO * old) & (old <= ALIKE_RATIO * new)).all())
