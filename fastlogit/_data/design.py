"""X in any storage: dense panels, then CSR rows or categorical codes."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from .._kernels import MaybeNone
from .._kernels.columns import find_neighbours, has_repeats, keep_columns, keep_rows, sum_repeats
from .._kernels.gram import transposed_product
from .._kernels.pool import map_reduce, shard_rows
from .._kernels.predict import Output, predict
from .._kernels.rows import pass_time
from .._kernels.storage import Storage

CHUNK_ITEMS = 1 << 20  # Numbers in a temporary array.
CACHED_COLUMNS = 150_000  # Sparse ones whose float64 coefficients stay in a near cache.


class Sparse(NamedTuple):
    """CSR arrays. For codes, `indices` is (rows, factors) and the other arrays are None."""

    starts: MaybeNone
    indices: np.ndarray
    values: MaybeNone
    columns: int

    @classmethod
    def of(cls, csr: Any) -> Sparse:
        values = csr.data if csr.dtype == np.float32 else csr.data.astype(np.float64, copy=False)
        starts, indices = (
            index if index.dtype == np.int32 else index.astype(np.int64, copy=False)
            for index in (csr.indptr, csr.indices)
        )
        starts, indices, values = (
            np.require(array, requirements=["C", "A"]) for array in (starts, indices, values)
        )
        return cls(starts, indices, values, csr.shape[1])

    def recoded(self, places: np.ndarray, columns: int) -> Sparse:
        """With each column moved to its int32 place among so many."""
        return self._replace(indices=places.take(self.indices), columns=columns)

    def to_csr(self) -> Any:
        from scipy.sparse import csr_array

        if self.starts is not None:
            parts = self.values, self.indices, self.starts
        else:
            starts = np.arange(len(self.indices) + 1) * self.indices.shape[1]
            parts = np.ones(self.indices.size, np.float32), self.indices.ravel(), starts
        return csr_array(parts, shape=(len(parts[2]) - 1, self.columns))


class ColumnTransform(NamedTuple):
    """The solvers see each column as (x - centre) * scale, which keeps its digits and its range."""

    centre: np.ndarray
    scale: np.ndarray


def _take(array: np.ndarray, index: np.ndarray, axis: int, threads: int | None) -> np.ndarray:
    """`array.take`, in the array's own layout. Cache misses set its pace, so threads help."""
    if not array.flags.c_contiguous:
        if array.flags.f_contiguous:
            return _take(array.T, index, 1 - axis, threads).T
        return array[:, index] if axis else array[index]
    shape = (len(array), len(index)) if axis else (len(index), array.shape[1])
    out = np.empty(shape, array.dtype)

    def fill(ends: tuple[int, int]) -> int:
        part = slice(*ends)
        source, wanted = (array[part], index) if axis else (array, index[part])
        source.take(wanted, axis, out[part], "clip")
        return 0

    map_reduce(fill, shard_rows(len(out), out.size * (2 if axis else 0.3), align=1), threads)
    return out


class Design(Storage):
    """Coefficients for a design are (1 + columns, classes), with the intercepts first."""

    sparse: Sparse | Any  # None for a dense X.
    scale: MaybeNone
    may_repeat = True  # Whether a row may have two entries in one column, for all that is known.

    def __reduce__(self) -> tuple[Any, ...]:
        return _transformed, (self.n_rows, self.panels, self.sparse, self.centre, self.scale)

    def _derived(self, rows: int, panels: tuple[np.ndarray, ...], *rest: Any) -> Design:
        """Another design, which has no repeats that this one lacks."""
        design = _transformed(rows, panels, *rest)
        design.may_repeat = self.may_repeat
        return design

    @property
    def is_float32(self) -> bool:
        """Whether X is dense and stored in no more precision than float32."""
        return self.sparse is None and all(
            panel.dtype.kind == "f" and panel.itemsize <= 4 for panel in self.panels
        )

    def gains_by_float32(self, n_scores: int) -> bool:
        """Whether passes are bound by arithmetic or by the cache, and not by reading X."""
        if n_scores > 1 or self.n_columns - self.n_dense > CACHED_COLUMNS:
            return True
        is_streamed = self.n_dense >= 16 and all(panel.itemsize == 4 for panel in self.panels)
        return self.is_float32 and not is_streamed

    @property
    def is_row_major(self) -> bool:
        return (
            self.sparse is None
            and len(self.panels) == 1
            and self.panels[0].strides[1] == self.panels[0].itemsize
        )

    def take(self, rows: np.ndarray | slice, threads: int | None = None) -> Design:
        """Some rows. A slice of the dense part is a view."""
        n = len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows)
        panels = tuple(
            panel[rows] if isinstance(rows, slice) else _take(panel, rows, 0, threads)
            for panel in self.panels
        )
        return self._derived(
            n, panels, self.sparse and self._take_sparse(rows), self.centre, self.scale
        )

    def _take_sparse(self, rows: np.ndarray | slice) -> Sparse:
        if self.sparse.starts is None:
            return self.sparse._replace(indices=np.ascontiguousarray(self.sparse.indices[rows]))
        index = np.arange(*rows.indices(self.n_rows)) if isinstance(rows, slice) else rows
        return Sparse(*keep_rows(self, np.ascontiguousarray(index, np.intp)), self.sparse.columns)

    def transformed(self, transform: ColumnTransform | None) -> Design:
        """Dense columns change as they are read. Sparse ones that are centred are copied."""
        if transform is None:
            return self
        centre, scale = (part[: self.n_dense] for part in transform)
        sparse, shifts = self.sparse, transform.centre[self.n_dense :]
        if shifts.any():
            from scipy.sparse import csr_array

            means = csr_array(np.ones((self.n_rows, 1))) @ csr_array(shifts[None])
            sparse = Sparse.of(sparse.to_csr() - means)
        is_needed = centre.any() or (scale != 1).any()
        return self._derived(
            self.n_rows, self.panels, sparse, *((centre, scale) if is_needed else (None, None))
        )

    def choose_transform(
        self, centring: bool, weights: np.ndarray | None
    ) -> tuple[ColumnTransform | None, bool]:
        """For the columns that need one. Also, whether float32 has the range for them."""
        centre, scale, is_moderate = self.find_transform(centring, weights)
        centres = self.find_sparse_centres(weights) if centring and self.sparse else {}
        if centre is None and not centres:
            return None, is_moderate
        transform = ColumnTransform(np.zeros(self.n_columns), np.ones(self.n_columns))
        if centre is not None:
            transform.centre[: self.n_dense], transform.scale[: self.n_dense] = centre, scale
        transform.centre[[self.n_dense + column for column in centres]] = list(centres.values())
        return transform, is_moderate

    def canonical(self) -> Design:
        """With repeated entries summed. Products do not mind them, but squares do."""
        if self.sparse is None or self.sparse.starts is None or not self.may_repeat:
            return self
        design = self
        if has_repeats(self):
            sparse = Sparse(*sum_repeats(self), self.sparse.columns)
            design = _transformed(self.n_rows, self.panels, sparse, self.centre, self.scale)
        design.may_repeat = False
        return design

    def dense_columns(self) -> np.ndarray:
        """A copy of the intercept's column and the dense ones, as the kernels see them."""
        columns = np.concatenate([np.ones((self.n_rows, 1)), *self.panels], axis=1, dtype=float)
        if self.centre is not None:
            columns[:, 1:] -= self.centre
            columns[:, 1:] *= self.scale
        return columns

    def to_csr(self) -> Any:
        """A copy of every feature, as the kernels see them."""
        from scipy.sparse import csr_array, hstack

        parts = [csr_array(self.dense_columns()), *([self.sparse.to_csr()] if self.sparse else [])]
        return hstack(parts, format="csr", dtype=float)

    def zeroed(self, columns: np.ndarray) -> Design:
        """A copy, in which the kernels see these columns as zeros."""
        is_kept = np.ones(self.n_columns, bool)
        is_kept[columns] = False
        panels, sparse = self.panels, self.sparse
        transform: tuple[Any, Any] = self.centre, self.scale
        if not is_kept[: self.n_dense].all():
            panels = (np.where(is_kept[: self.n_dense], self.dense_columns()[:, 1:], 0),)
            transform = None, None
        if not is_kept[self.n_dense :].all():
            sparse = Sparse.of(sparse.to_csr().multiply(is_kept[self.n_dense :]).tocsr())
        return self._derived(self.n_rows, panels, sparse, *transform)

    def select(self, columns: np.ndarray, threads: int | None = None) -> Design:
        """A copy of some columns, given in rising order."""
        dense, panels, first = columns[columns < self.n_dense], [], 0
        for panel in self.panels:
            within = dense[(first <= dense) & (dense < first + panel.shape[1])] - first
            first += panel.shape[1]
            if len(within):
                panels.append(_take(panel, within, 1, threads))
        sparse = None
        if len(dense) < len(columns):
            sparse = self._select_sparse(columns[len(dense) :] - self.n_dense, threads)
        transform = (None, None) if self.centre is None else (self.centre[dense], self.scale[dense])
        return self._derived(self.n_rows, tuple(panels), sparse, *transform)

    def _select_sparse(self, columns: np.ndarray, threads: int | None) -> Sparse:
        places = np.full(self.sparse.columns, -1, np.int32)
        places[columns] = np.arange(len(columns))
        return Sparse(*keep_columns(self, places, threads), len(columns))

    def neighbours(self, threads: int | None) -> np.ndarray:
        """For the intercept and each column, the last earlier one that may share a row with it.

        Only indicator columns are worth the search.
        """
        neighbours, sparse = np.arange(-1, self.n_columns), self.sparse
        if sparse and (
            sparse.values is None
            or 2 * (sparse.values[:999] != 1).sum() < min(999, len(sparse.values))
        ):
            shards = shard_rows(self.n_rows, self.n_rows * self.entries_per_row, sparse.columns)
            found: np.ndarray = map_reduce(
                lambda rows: find_neighbours(self, *rows), shards, threads, np.maximum
            )
            neighbours[1 + self.n_dense :] = 1 + self.n_dense + found
        return neighbours

    def chunks(self, items_per_row: int) -> Iterator[slice]:
        """Row ranges, small enough for temporary arrays of this width."""
        size = max(1, CHUNK_ITEMS // max(1, items_per_row))
        return (slice(first, first + size) for first in range(0, self.n_rows, size))

    def apply(
        self,
        theta: np.ndarray,
        output: Output = Output.SCORES,
        offset: np.ndarray | None = None,
        threads: int | None = None,
    ) -> tuple[np.ndarray, bool]:
        """One output row for each row of X, and whether all the scores were finite."""
        n, n_scores = self.n_rows, theta.shape[1]
        if output == Output.CLASSES:
            out: np.ndarray = np.empty(n, np.intp)
        else:
            linked = output in (Output.PROBABILITIES, Output.LOG_PROBABILITIES)
            out = np.empty((n, max(n_scores, 1 + linked)))
        row_time = (
            0.15 * self.n_dense * (1 + n_scores / 8) + (2 + self.entries_per_row / 2) * n_scores
        )
        finite = map_reduce(
            lambda rows: predict(self, *rows, theta=theta, offset=offset, kind=output, out=out),
            shard_rows(n, n * row_time, self.n_dense * n_scores),
            threads,
            operator.and_,
        )
        return out, finite

    def apply_transposed(self, factors: np.ndarray, threads: int | None = None) -> np.ndarray:
        """Σ x factorsᵀ over the rows, where x starts with a 1."""
        factors, shape = np.ascontiguousarray(factors), (1 + self.n_columns, factors.shape[1])

        def read_shard(rows: tuple[int, int]) -> np.ndarray:
            transposed_product(self, *rows, factors, total := np.zeros(shape))
            return total

        time = self.n_rows * pass_time(
            dense=self.n_dense,
            row_bytes=self.row_bytes,
            entries=self.entries_per_row,
            n_scores=shape[1],
            use_float32=False,
        )
        return map_reduce(read_shard, shard_rows(self.n_rows, time, shape[0] * shape[1]), threads)

    def rows_with(self, levels: list[int]) -> np.ndarray:
        """Which rows have a NaN, or an entry in one of the columns `levels`."""
        theta = np.zeros((1 + self.n_columns, 1))
        theta[1:][levels] = 1
        scores = self.apply(theta)[0][:, 0]
        found, suspects = scores > 0, np.flatnonzero(np.isnan(scores))
        for chunk in np.array_split(suspects, 1 + len(suspects) * self.n_dense // CHUNK_ITEMS):
            cells = self.take(chunk).to_csr().tocoo()  # Zero times infinity is NaN too.
            found[chunk[cells.row[np.isnan(cells.data) | np.isin(cells.col - 1, levels)]]] = True
        return found

    def copied(self) -> Design:
        """In memory of its own."""
        sparse = self.sparse and deepcopy(self.sparse)
        return Design(self.n_rows, tuple(panel.copy("K") for panel in self.panels), sparse)

    def find_cell(self, limit: float) -> tuple[int, int, float] | None:
        """(row, column, value) of a cell that is NaN, or at least `limit` in magnitude."""
        first = 0
        for panel in self.panels:
            for rows in self.chunks(panel.shape[1]):
                bad = ~(
                    np.abs(panel[rows], dtype=np.longdouble if panel.itemsize > 8 else float)
                    < limit
                )
                if bad.any():
                    row, column = divmod(int(bad.argmax()), panel.shape[1])
                    return rows.start + row, first + column, float(panel[rows][row, column])
            first += panel.shape[1]
        if self.sparse is not None and self.sparse.starts is not None:
            starts, indices, values, _ = self.sparse
            for entry in np.flatnonzero(~(np.abs(values[: starts[-1]], dtype=float) < limit))[:1]:
                row = int(np.searchsorted(starts, entry, side="right")) - 1
                return row, first + int(indices[entry]), float(values[entry])
        return None


def _transformed(rows: int, panels: tuple[np.ndarray, ...], sparse: Any, *transform: Any) -> Design:
    design = Design(rows, panels, sparse)
    design.set_transform(*transform)
    return design
