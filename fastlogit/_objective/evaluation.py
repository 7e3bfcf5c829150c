"""What a solver may ask of one read of the data, and what it gets."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar

import numpy as np

from .._kernels import MaybeNone
from .costs import Shape

Result = TypeVar("Result")


class Structure(IntEnum):
    """How much of the Hessian is formed, from the least to the most."""

    DIAGONAL = 0
    SHARED = 1  # One block, which each class scales.
    BLOCKS = 2  # One block for each class.
    COLUMNS = 3  # None, but a copy of X by columns gives any coefficient's part of it.
    ROW_SPACE = 4  # All of it, through a matrix that is square in the rows.
    WHOLE = 5


class Sketch(NamedTuple):
    """A Hessian from some of the rows, drawn by their curvature times their squared norm."""

    structure: Structure
    fraction: float = 1.0  # Of the rows, for each block. At 1 the result is exact.
    use_float32: bool = False
    norm: np.ndarray | None = None  # The weight of each feature's square.
    seed: int = 0


class Request(NamedTuple):
    """What is wanted beside the loss. With a step, the gradient gives way to Hessian · step."""

    gradient: bool = True
    diagonal: bool = False
    sketch: Sketch | None = None
    limit: float = math.inf  # The most that the step may move a score.

    @property
    def wants_first(self) -> bool:
        return self.sketch is not None and self.sketch.structure == Structure.DIAGONAL

    @property
    def wants_diagonal(self) -> bool:
        return self.diagonal or self.wants_first

    @property
    def wants_hessian(self) -> bool:
        return self.sketch is not None and not self.wants_first


GRADIENT = Request()
EXACT_HESSIAN = Request(sketch=Sketch(Structure.WHOLE))


@dataclass(slots=True)
class Evaluation:
    """Sums over rows, so that those of shards, batches and partitions add up."""

    loss: float
    divergence: float
    movement: float
    gradient: np.ndarray
    first: MaybeNone = None  # Σ curvature · x
    diagonal: MaybeNone = None  # Σ curvature · x²
    hessian: MaybeNone = None  # Upper triangles: of blocks, or of pairs of classes.

    def __iadd__(self, other: Evaluation) -> Evaluation:
        self.loss += other.loss
        self.divergence += other.divergence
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
    family: Any  # A `Family`.
    class_weights: np.ndarray
    has_offset: bool
    threads: int | None
    is_float32: bool  # Whether passes may use float32 arithmetic.
    is_moderate: bool  # Whether float32 has the range for a sketch.

    @property
    def block(self) -> Any:
        """A `Block` of the features, or None."""

    def reduce(self, function: Callable[..., Result], *args: Any, combine: Any = ...) -> Result:
        """Combines function(batch, *args) over all batches, by default with +=."""

    def sample(self, rows: int) -> Any:
        """A batch of about this many rows, weighted to stand for all of them."""

    def subset(self, rows: int) -> Any:
        """The same with the rows' own weights, so that it is a part of the whole."""

    def gathered(self) -> Data:
        """The same rows in memory, if that is no more than is held anyway."""

    def map(self, function: Callable[..., Any], *args: Any) -> Data:
        """With each batch replaced by function(batch, *args)."""

    def refuse(self, schema: Any) -> NoReturn:
        """Raises the error that names the cell which made a result NaN or infinite."""
