"""A batch as it arrives, and the same batch in the terms of the whole source."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from .._data.arrays import as_numbers
from .._data.design import ColumnTransform, Design, Sparse
from .._data.formula.reading import Learnt
from .._data.inputs import read_inputs, without_unused_levels
from .._data.labels import encode_clusters
from .._data.messages import MissingValueError
from .._data.schema import Schema
from .._data.targets import Counts, Target, given_weights, read_offset, read_target
from .._objective.batch import Batch
from .._objective.family import Family

PER_ROW = ("weights", "sampling_weights", "offset", "clusters")


class Piece(NamedTuple):
    """A checked batch. Its codes index only the levels and classes that it holds itself."""

    design: Design
    schema: Schema
    target: Target
    offset: np.ndarray | None
    clusters: tuple[np.ndarray, np.ndarray] | None
    form: Mapping[str, Any]  # What every batch of a source must have in common.

    def take(self, rows: np.ndarray) -> Piece:
        """A copy of some rows, for a sample. It would grow with each batch's list of levels."""
        target = self.target
        labels, shares, weights, offset = (
            None if array is None else array[rows] for array in (*target[1:4], self.offset)
        )
        target = target._replace(labels=labels, shares=shares, weights=weights)
        design, schema = without_unused_levels(self.design.take(rows, 1), self.schema)
        return Piece(
            design,
            schema=replace(schema, orders={}),
            target=target,
            offset=offset,
            clusters=None,
            form={},
        )

    def copied(self) -> Piece:
        """With its own copy of all that may be a view of the caller's arrays."""
        target = self.target._replace(weights=copy(self.target.weights))
        return self._replace(design=self.design.copied(), target=target, offset=copy(self.offset))


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Errors name a row, and this adds the batch that it is in."""
    try:
        yield
    except (ValueError, TypeError) as error:
        kind = next(k for k in (MissingValueError, ValueError, TypeError) if isinstance(error, k))
        raise kind(f"In {place}: {error}") from error


def unpack(item: Any) -> tuple[Any, Any, Mapping[str, Any]]:
    if not (isinstance(item, tuple | list) and len(item) in (2, 3)):
        raise TypeError(
            f"A batch must be (X, y) or (X, y, {{per-row options}}), not {type(item).__name__}"
            + (f" of length {len(item)}." if isinstance(item, tuple | list) else ".")
        )
    X, y, extras = item[0], item[1], item[2] if len(item) == 3 else {}
    if not isinstance(extras, Mapping) or not set(extras) <= set(PER_ROW):
        given = list(extras) if isinstance(extras, Mapping) else type(extras).__name__
        raise TypeError(f"Per-row options must be a dict with keys among {PER_ROW}, not {given}.")
    return X, y, extras


def read_piece(item: Any, missing: str, is_ordered: bool) -> tuple[Piece | None, int]:
    """And its dropped rows. None if it is empty: its types and columns are then often arbitrary."""
    X, y, extras = unpack(item)
    is_formula = isinstance(X, Learnt)  # And then y is its table.
    if (is_formula or _is_empty(X)) and (
        isinstance(y, str) or _is_empty(y.table if isinstance(y, Counts) else y)
    ):
        return None, 0
    inputs = (
        X.read(y, dict(extras), missing)
        if is_formula
        else read_inputs(X, {"y": y, **extras}, missing)
    )
    design, schema, per_row = inputs[:3]
    if not (n := design.n_rows) and inputs.n_dropped:
        return None, inputs.n_dropped
    name, weights = given_weights(per_row)
    target = read_target(
        per_row["y"],
        weights=weights,
        n_rows=n,
        n_models=None,
        weights_name=name,
        is_ordered=is_ordered,
    )
    offset, clusters = per_row.get("offset"), per_row.get("clusters")
    if offset is not None:  # Its width can be checked only once the classes are known.
        offset = as_numbers(offset, "offset")
        offset = np.full(n, offset) if offset.ndim == 0 else offset
        offset = read_offset(offset, n, offset.shape[1] if offset.ndim == 2 else 1)
    clusters = None if clusters is None else encode_clusters(clusters, n, review=False)
    form = {
        "the columns": schema.names or schema.n_columns,
        "the per-row options": [name for name in PER_ROW if extras.get(name) is not None],
        "the offset's columns": None if offset is None else offset.shape[1],
        "the classes of Counts": y.classes.tolist() if isinstance(y, Counts) else None,
        "the labels": "numbers"
        if isinstance(target.classes[0], Number | np.bool_)
        else "not numbers",
    }
    piece = Piece(design, schema=schema, target=target, offset=offset, clusters=clusters, form=form)
    return piece, inputs.n_dropped


def _is_empty(values: Any) -> bool:
    if hasattr(values, "shape"):
        return tuple(values.shape[:1]) == (0,)
    return hasattr(values, "__len__") and len(values) == 0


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
    class_factors: np.ndarray | None = None
    family: Family | None = None  # By default, the logit.

    def batch(self, piece: Piece) -> Batch:
        """It shares the piece's numbers, and recodes its levels and classes."""
        classes, labels, shares, weights, *_ = piece.target
        if labels is not None:
            labels = places(classes, self.classes, "y").take(labels)
            if self.has_shares:  # These proportions happened to be all 0 or 1.
                shares, labels = labels[:, None].astype(np.float64), None
        elif shares is not None and classes[0] != self.classes[0]:  # The second is the reference.
            shares = 1 - shares
        design = self._design(piece).transformed(self.transform)
        batch = Batch(
            design,
            class_weights=self.class_weights,
            labels=labels,
            shares=shares,
            weights=weights,
            offset=piece.offset,
            threads=self.threads,
            family=self.family,
        )
        batch.clusters = piece.clusters
        if self.class_factors is None:
            return batch
        return batch.class_weighted(self.class_factors).changed(class_weights=self.class_weights)

    def _design(self, piece: Piece) -> Design:
        design, schema, own = piece.design, self.schema, piece.schema
        if own.levels.keys() != schema.levels.keys():
            raise ValueError("The source changed between reads: other columns are categorical now.")
        if self.is_sparse and design.n_dense:
            design = Design(design.n_rows, (), Sparse.of(design.to_csr()[:, 1:]))
        if own.levels == schema.levels:
            return design
        lookup = [
            places(own.levels[j], levels, schema.describe(j)) + schema.first_level[j]
            for j, levels in schema.levels.items()
        ]
        moved = np.concatenate([np.arange(design.n_dense, schema.n_numeric), *lookup])
        sparse = design.sparse.recoded(
            (moved - design.n_dense).astype(np.int32), len(schema.sources) - design.n_dense
        )
        return Design(design.n_rows, design.panels, sparse)
