"""Where the absorbed columns are in a design, and how each is to be eliminated."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_array

from ..._core import tuning
from ..._data.design import Design, Sparse
from ..._data.memory import require_memory

SPARE_ROWS = 10_000  # A problem with fewer can afford as much as one with so many.
FACTORING_SPEED = 100  # Of a level cubed, in each unit of `tuning.SCHUR_BUDGET`.


class Factors:
    """The largest comes first. Indices are among the design's sparse columns.

    Attributes
    ----------
    codes : (rows, factors), each row's levels
    order, starts : the rows, level by level of the largest factor, and where each level begins
    rest : the other sparse columns, in that order
    block : the features that are factorised: the small factors' levels, and then the terms
    wide : the other factors, which are too large for that
    is_weak : whether those have proved too weakly connected for a diagonal to stand for them
    """

    def __init__(self, design: Design, spans: list[slice]) -> None:
        self.spans = sorted(spans, key=lambda span: span.start - span.stop)
        sparse = Sparse(*design.sparse)
        self.size, self.first, self.is_weak = sparse.columns, 1 + design.n_dense, False
        rest = self._from_codes(sparse) if sparse.starts is None else self._from_matrix(sparse)
        self.rest = Design(design.n_rows, (), rest)
        self._choose_block(design.n_rows)

    def features(self, index: int) -> slice:
        span = self.spans[index]
        return slice(self.first + span.start, self.first + span.stop)

    def _from_codes(self, sparse: Sparse) -> Sparse:
        example = sparse.indices[0]
        owners = [
            int(np.argmax((span.start <= example) & (example < span.stop))) for span in self.spans
        ]
        is_as_given = owners == list(range(len(example)))
        self._sort(sparse.indices if is_as_given else sparse.indices.take(owners, axis=1))
        others = np.delete(sparse.indices, owners[0], axis=1)
        return sparse._replace(indices=others.take(self.order, axis=0))

    def _from_matrix(self, sparse: Sparse) -> Sparse:
        matrix, largest = sparse.to_csr(), self.spans[0]
        codes = [matrix[:, span].indices + span.start for span in self.spans]
        self._sort(np.column_stack(codes).astype(np.int32))
        matrix = matrix[self.order]
        matrix.data[(largest.start <= matrix.indices) & (matrix.indices < largest.stop)] = 0
        matrix.eliminate_zeros()
        return Sparse.of(matrix)

    def _sort(self, codes: np.ndarray) -> None:
        """Turning a matrix is a counting sort."""
        n, largest = len(codes), self.spans[0]
        entries = np.ones(n, bool), codes[:, 0], np.arange(n + 1, dtype=np.int32)
        members = csr_array(entries, (n, self.size)).tocsc()
        self.codes, self.order = codes, members.indices
        self.starts = members.indptr[largest.start : largest.stop + 1].astype(np.intp)

    def _choose_block(self, n_rows: int) -> None:
        self.is_level = np.zeros(self.size, bool)
        for span in self.spans:
            self.is_level[span] = True
        sizes, small = np.diff(self.starts), np.zeros(0, np.intp)
        budget = tuning.SCHUR_BUDGET * (n_rows + SPARE_ROWS)
        self.wide: list[int] = []
        for index in range(len(self.spans) - 1, 0, -1):
            span = self.spans[index]
            count = len(small) + span.stop - span.start
            forming = np.square(np.minimum(sizes, count), dtype=float).sum()
            if forming + count**3 / FACTORING_SPEED <= budget:
                small = np.append(small, np.arange(span.start, span.stop))
            else:
                self.wide.append(index)
        self.placed = np.append(small, np.flatnonzero(~self.is_level))
        self.places = np.full(self.size, -1, np.int32)
        self.places[self.placed] = np.arange(len(self.placed))
        self.block = np.append(self.first + self.placed, np.arange(1, self.first))
        require_memory(
            40.0 * (len(self.block) ** 2 + self.size * self.first),
            f"Absorbing beside {len(self.block) - len(small):,} other terms",
            "Absorb the largest of those categorical columns too, or use fewer columns.",
        )
