"""Dask partitions. Dask does all the scheduling, and rebuilds what a lost worker held."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import cloudpickle
import dask
import numpy as np
from dask.base import get_scheduler
from dask.sizeof import sizeof

from .._data.arrays import as_array
from .._data.inputs import has_rows, may_be_names, pair_rows, rows_of
from .._data.labels import require_rows
from .._data.targets import Counts
from .fingerprint import fingerprint
from .pieces import Layout, naming
from .source import Combine, Part, ReadOptions, Source, Tally, add_found, conform, read_part
from .survey import SourceSurvey

FAN_IN = 8  # The results that one task, or the client, adds up.


class Parcel:
    """Whatever may travel. Dask's own transport leaves arrays unaligned, which kernels refuse."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (cloudpickle.dumps(self.content, protocol=4),)


def _unpack(packed: bytes) -> Parcel:
    return Parcel(pickle.loads(packed))


class Partitions(Source):
    """A cluster keeps the prepared partitions, and can spill them to disk.

    The local scheduler cannot, so there each read computes them again.
    """

    def __init__(
        self, X: Any, columns: Mapping[str, Any], reading: ReadOptions, formula: Any = None
    ) -> None:
        """`columns` has y and the per-row options. With a learnt `formula`, X is its table."""
        self.parts = _each_partition(partial(_read, formula, reading), X, columns)
        self.is_on_cluster, self.sample_share = _has_client(), 1 / len(self.parts)
        if self.is_on_cluster:
            self.parts = list(dask.persist(*self.parts))
        super().__init__(reading)

    def keep_batches(self) -> None:
        if self.is_on_cluster:
            self.parts = list(dask.persist(*self._each(partial(_prepare, self.layout, self.form))))
            self.keeps_batches = True

    def _each(self, task: Callable[[Part], Any]) -> list[Any]:
        return [*map(_delayed(task), self.parts)]

    def read(self, task: Callable[[Part], Tally], add: Combine) -> Tally:
        results = self._each(task)
        fold = _delayed(partial(_fold, add))
        while len(results) > FAN_IN:
            results = [fold(*results[i : i + FAN_IN]) for i in range(0, len(results), FAN_IN)]
        return _fold(add, *(parcel.content for parcel in dask.compute(*results)))

    def overhead(self, survey: SourceSurvey) -> float:
        scheduling = 2e7 + 2e6 * len(self.parts)
        return scheduling + (0 if self.is_on_cluster else super().overhead(survey))


def _each_partition(function: Callable[..., Any], X: Any, columns: Mapping[str, Any]) -> list[Any]:
    """Delayed calls of function(number, partition, its per-row arguments)."""
    pair_rows(None, {name: own for name, own in columns.items() if _is_in_memory(own)})
    blocks = _blocks(X)
    others = [_split(values, name, X, len(blocks)) for name, values in columns.items()]
    call = dask.delayed(partial(_call, Parcel(function), tuple(columns)), pure=False)
    return [
        call(number, *values) for number, values in enumerate(zip(blocks, *others, strict=True))
    ]


def reduce_tables(X: Any, columns: Mapping[str, Any], function: Callable[[Any, Any], Any]) -> Any:
    found = dask.compute(*_each_partition(partial(_on_table, function), X, columns))
    return reduce(add_found, (parcel.content for parcel in found), None)


def _on_table(function: Callable[[Any, Any], Any], number: int, table: Any, extras: Any) -> Any:
    with naming(f"partition {number}"):
        return function(table, extras) if len(table) else None


def _has_client() -> bool:
    distributed = sys.modules.get("distributed")
    owner = getattr(get_scheduler(), "__self__", None)
    return distributed is not None and isinstance(owner, distributed.Client)


def _blocks(collection: Any) -> list[Any]:
    """Optimising X and y apart would read their files twice, and may partition them unalike."""
    if not hasattr(collection, "chunks"):
        return collection.to_delayed(optimize_graph=False)
    whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return whole_rows.to_delayed(optimize_graph=False).ravel().tolist()


def _split(values: Any, name: str, X: Any, count: int) -> list[Any]:
    """One block of `values` for each partition of X."""
    lengths = X.chunks[0] if hasattr(X, "chunks") and not np.isnan(X.shape[0]) else None
    if dask.is_dask_collection(values):
        if lengths and hasattr(values, "chunks") and not np.isnan(values.shape[0]):
            require_rows(values, name, sum(lengths))
            values = values.rechunk({0: lengths})
        if len(blocks := _blocks(values)) != count:
            raise ValueError(f"X has {count} partitions, but {name} has {len(blocks)}.")
        return blocks
    if not _is_in_memory(values):
        return [values] * count
    if lengths is None:
        raise TypeError(
            f"{name} must be a Dask collection with X's partitions, whose lengths are unknown, "
            "or the name of a column of a data frame."
        )
    require_rows(values.table if isinstance(values, Counts) else values, name, sum(lengths))
    ends = pairwise(np.cumsum([0, *lengths]))
    if isinstance(values, list | tuple):
        values = as_array(values)
    return [Parcel(rows_of(values, np.arange(*pair))) for pair in ends]


def _is_in_memory(values: Any) -> bool:
    """Whether it has a value for each row, and is not lazy, a number or columns' names."""
    is_names = isinstance(values, str) or (
        isinstance(values, list | tuple) and may_be_names(values)
    )
    return not (dask.is_dask_collection(values) or is_names) and has_rows(values)


def _call(function: Parcel, names: tuple[str, ...], number: int, X: Any, *columns: Any) -> Parcel:
    extras = {
        name: own.content if isinstance(own, Parcel) else own
        for name, own in zip(names, columns, strict=True)
    }
    return Parcel(function.content(number, X, extras))


def _read(formula: Any, reading: ReadOptions, number: int, X: Any, extras: dict[str, Any]) -> Part:
    item = (X, extras.pop("y"), extras) if formula is None else (formula, X, extras)
    part = read_part("partition", number, item, reading)
    return part._replace(fingerprint=part.piece and fingerprint(part.piece))


def _prepare(layout: Layout, form: Any, part: Part) -> Part:
    with naming(part.place):
        return part._replace(batch=part.piece and conform(layout, form, part.piece))


def _delayed(function: Callable[..., Any]) -> Any:
    """From parcels to a parcel, under the caller's NumPy error state."""
    return dask.delayed(partial(_fastlogit_task, Parcel(function), np.geterr()), pure=False)


def _fastlogit_task(function: Parcel, error_state: Any, *arguments: Parcel) -> Parcel:
    with np.errstate(**error_state):
        return Parcel(function.content(*(argument.content for argument in arguments)))


def _fold(add: Combine, *tallies: Tally) -> Tally:
    """Sums are made in place, and a task that may run twice must leave its inputs as they are."""
    first, *rest = sorted(tallies, key=lambda tally: not tally.rows)
    return reduce(add, rest, deepcopy(first))


@sizeof.register(Parcel)
def _size(parcel: Parcel) -> int:
    """Dask would otherwise take a partition for a few bytes, and move it freely."""
    content = parcel.content
    if not isinstance(content, Part) or content.piece is None:
        return len(cloudpickle.dumps(content))
    design = content.piece.design
    return int(design.n_rows * (16 + design.row_bytes + 12 * design.entries_per_row))
