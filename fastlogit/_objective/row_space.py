"""Products among the rows of a batch, for data with more columns than rows."""

from __future__ import annotations

import numpy as np

from .._data.design import Design, Sparse
from .._kernels.linalg import unfold_pairs
from .._kernels.predict import Output
from .batch import Batch
from .sketches import weighted_gram


class RowSpace:
    weights: np.ndarray | None = None

    def __init__(self, batch: Batch) -> None:
        self.batch, design = batch, batch.design
        # As the columns of a design, the rows can use the Gram kernel.
        self.parts = [Design(1 + design.n_dense, (design.dense_columns().T,))]
        if design.sparse is not None:
            self.parts.append(
                Design(design.sparse.columns, (), Sparse.of(design.sparse.to_csr().T.tocsr()))
            )

    def inner_products(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Σ weights[j] x[j] x'[j] for each two rows, and the weights: the last, if alike."""
        if (
            self.weights is None
            or not ((weights <= 30 * self.weights) & (self.weights <= 30 * weights)).all()
        ):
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
        tails = np.maximum(p[:, ::-1].cumsum(axis=1)[:, ::-1], 1e-150)
        scales = np.sqrt(p[:, :-1] / (tails[:, :-1] * tails[:, 1:]))
        scales *= 1 if batch.weights is None else np.sqrt(batch.weights)[:, None]
        roots = np.tril(-p[:, :, None] * scales[:, None, :], -1)
        np.einsum("ikk->ik", roots[:, :-1])[:] = tails[:, 1:] * scales
        return roots[:, -batch.n_scores :]

    def scores(self, theta: np.ndarray) -> np.ndarray:
        return self.batch.design.apply(theta, threads=self.batch.threads)[0]

    def combination(self, factors: np.ndarray) -> np.ndarray:
        return self.batch.design.apply_transposed(factors, self.batch.threads)
