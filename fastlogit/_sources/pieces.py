"""A batch as it arrives, and the same batch in the terms of the whole source."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._data.design import ColumnTransform, Design, Sparse
from .._data.matrices import read_design
from .._data.schema import Schema
from .._data.targets import Counts, Target, encode, read_offset, read_target
from .._objective.batch import Batch

PER_ROW = ("weights", "offset", "clusters")


class Piece(NamedTuple):
    """A checked batch. Its codes index only the levels and classes that it holds itself."""

    design: Design
    schema: Schema
    target: Target
    offset: np.ndarray | None
    clusters: tuple[np.ndarray, np.ndarray] | None
    orders: Mapping[int, list[Any]]  # All the levels of each ordered column, used or not.
    form: Mapping[str, Any]  # What every batch of a source must have in common.

    def take(self, rows: np.ndarray) -> Piece:
        """A copy of some rows, for a sample."""
        classes, *arrays, totals = self.target
        labels, shares, weights, offset = (
            None if array is None else array[rows] for array in (*arrays, self.offset)
        )
        target = Target(classes, labels, shares, weights, totals)
        design, schema = self.design.take(rows, 1), self.schema
        if schema.levels:
            design, schema = _without_unused_levels(design, schema)
        return Piece(design, schema, target, offset, None, {}, {})


def sparse_part(design: Design) -> Sparse | None:
    return None if design.sparse is None else Sparse(*design.sparse)


def _codes(design: Design) -> np.ndarray:
    sparse = sparse_part(design)
    assert sparse is not None
    return sparse.indices


def _without_unused_levels(design: Design, schema: Schema) -> tuple[Design, Schema]:
    """Or a sample would hold every batch's list of levels, and grow with the source."""
    used, codes = np.unique(_codes(design), return_inverse=True)
    columns = design.n_dense + used
    levels = {
        j: tuple(own[i] for i in columns[schema.sources[columns] == j] - schema.first_level[j])
        for j, own in schema.levels.items()
    }
    sparse = Sparse(None, codes.astype(np.int32), None, len(used))
    return Design(design.n_rows, design.panels, sparse), replace(schema, levels=levels)


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Errors name a row, and this adds the batch that it is in."""
    try:
        yield
    except (ValueError, TypeError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"In {place}: {error}") from error


def read_piece(item: Any) -> Piece | None:
    """None for an empty batch, whose types and columns are often arbitrary."""
    if not (isinstance(item, tuple | list) and len(item) in (2, 3)):
        raise TypeError(
            f"A batch must be (X, y) or (X, y, {{per-row options}}), not {type(item).__name__}"
            + (f" of length {len(item)}." if isinstance(item, tuple | list) else ".")
        )
    X, y, extras = item[0], item[1], item[2] if len(item) == 3 else {}
    if not isinstance(extras, Mapping) or not set(extras) <= set(PER_ROW):
        given = list(extras) if isinstance(extras, Mapping) else type(extras).__name__
        raise TypeError(f"Per-row options must be a dict with keys among {PER_ROW}, not {given}.")
    weights, offset, clusters = map(extras.get, PER_ROW)
    if _is_empty(X) and _is_empty(y.table if isinstance(y, Counts) else y):
        return None

    design, schema = read_design(X)
    n = design.n_rows
    target = read_target(y, weights, n, n_models=None)
    if offset is not None:  # Its width can be checked only once the classes are known.
        offset = read_offset(offset, n, np.shape(offset)[1] if np.ndim(offset) == 2 else 1)
    clusters = None if clusters is None else encode(clusters, "clusters", n)[:2]
    form = {
        "the columns": schema.names or schema.n_columns,
        "the categorical columns": [schema.name(column) for column in schema.levels],
        "the per-row options": [name for name in PER_ROW if extras.get(name) is not None],
        "the offset's columns": None if offset is None else offset.shape[1],
        "the classes of Counts": y.classes.tolist() if isinstance(y, Counts) else None,
        "the labels": "numbers" if target.classes.dtype.kind in "biuf" else "not numbers",
    }
    return Piece(design, schema, target, offset, clusters, _orders(X, schema), form)


def _is_empty(values: Any) -> bool:
    if hasattr(values, "shape"):
        return tuple(values.shape[:1]) == (0,)
    return hasattr(values, "__len__") and len(values) == 0


def _orders(X: Any, schema: Schema) -> dict[int, list[Any]]:
    if not schema.levels:
        return {}
    import narwhals.stable.v2 as nw

    from .._data.tables import as_frame, factorise

    frame = as_frame(X)
    columns = {j: frame.get_column(frame.columns[j]) for j in schema.levels}
    factors = {j: factorise(c) for j, c in columns.items() if c.dtype in (nw.Categorical, nw.Enum)}
    return {j: factor.values for j, factor in factors.items() if factor.ordered}


def places(values: Any, among: Any, name: str) -> np.ndarray:
    """The index of each value. The survey saw them all, unless the source has changed."""
    index = {value: i for i, value in enumerate(among)}
    try:
        return np.array([index[value] for value in values], np.int32)
    except KeyError as error:
        raise ValueError(
            f"The source changed between reads: the first had no {error.args[0]} in {name}."
        ) from None


class Layout(NamedTuple):
    """What only the whole source can settle."""

    schema: Schema
    classes: np.ndarray
    class_weights: np.ndarray
    has_shares: bool
    is_sparse: bool
    threads: int | None
    transform: ColumnTransform | None = None

    def batch(self, piece: Piece) -> Batch:
        """It shares the piece's numbers, and recodes its levels and classes."""
        classes, labels, shares, weights, _ = piece.target
        if labels is not None:
            labels = places(classes, self.classes, "y").take(labels)
            if self.has_shares:  # These proportions happened to be all 0 or 1.
                shares, labels = labels[:, None].astype(np.float64), None
        design = self._design(piece).transformed(self.transform)
        batch = Batch(
            design, self.class_weights, labels, shares, weights, piece.offset, threads=self.threads
        )
        batch.clusters = piece.clusters
        return batch

    def _design(self, piece: Piece) -> Design:
        panels, sparse = piece.design.panels, piece.design.sparse
        if self.is_sparse and sparse is None:
            from scipy.sparse import csr_array

            panels, sparse = (), Sparse.of(csr_array(np.hstack(panels, dtype=np.float64)))
        elif piece.schema.levels != self.schema.levels:
            schema, n_dense = self.schema, piece.design.n_dense
            lookup = np.concatenate([
                places(piece.schema.levels[j], levels, schema.describe(j))
                + (schema.first_level[j] - n_dense)
                for j, levels in schema.levels.items()
            ])  # fmt: skip
            codes = lookup.take(_codes(piece.design))
            sparse = Sparse(None, codes, None, len(schema.sources) - n_dense)
        return Design(piece.design.n_rows, panels, sparse)
