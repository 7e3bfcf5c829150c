"""What a solver may ask of one read of the data, and what it gets."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar

import numpy as np

from .._data.schema import Schema
from .._kernels import MaybeNone
from .costs import Shape

Result = TypeVar("Result")


class Structure(IntEnum):
    """How much of the Hessian is formed, from the least to the most."""

    DIAGONAL = 0
    SHARED = 1  # One block, which each class scales.
    BLOCKS = 2  # One block for each class.
    WHOLE = 3


class Sketch(NamedTuple):
    """A Hessian from some of the rows, drawn by their curvature times their squared norm."""

    structure: Structure
    fraction: float = 1.0  # Of the rows, for each block. At 1 the result is exact.
    single: bool = False
    norm: np.ndarray | None = None  # The weight of each feature's square.
    seed: int = 0


class Request(NamedTuple):
    """What is wanted beside the loss."""

    gradient: bool = True
    movement: bool = False  # How far the step moves the scores.
    product: bool = False  # The Hessian times the step, in place of the gradient.
    diagonal: bool = False
    sketch: Sketch | None = None


@dataclass(slots=True)
class Evaluation:
    """Sums over rows, so that those of shards, batches and partitions add up."""

    loss: float
    movement: float
    gradient: np.ndarray
    first: MaybeNone = None  # Σ curvature · x
    diagonal: MaybeNone = None  # Σ curvature · x²
    hessian: MaybeNone = None  # Upper triangles: of blocks, or of pairs of classes.

    def __iadd__(self, other: Evaluation) -> Evaluation:
        self.loss += other.loss
        self.movement = max(self.movement, other.movement)
        self.gradient += other.gradient
        if self.first is not None:
            self.first += other.first
        if self.diagonal is not None:
            self.diagonal += other.diagonal
        if self.hessian is not None:
            self.hessian += other.hessian
        return self


class Data(Protocol):
    """Rows in memory, in a stream or on a cluster."""

    shape: Shape
    class_weights: np.ndarray
    has_offset: bool
    threads: int | None
    is_single: bool  # Whether passes may use float32 arithmetic.
    is_moderate: bool  # Whether float32 has the range for a sketch.

    def reduce(self, function: Callable[..., Result], *args: Any, combine: Any = ...) -> Result:
        """Combines function(batch, *args) over all batches, by default with +=."""

    def sample(self, rows: int) -> Any:
        """A batch of about this many rows, weighted to stand for all of them."""

    def refuse(self, schema: Schema) -> NoReturn:
        """Raises the error that names the cell which made a result NaN or infinite."""
