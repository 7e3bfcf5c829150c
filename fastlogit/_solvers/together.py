"""Many fits to one X, whose solvers step in turn and share each read of it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Protocol, TypeVar

import numpy as np

from .._data.design import Design
from .._kernels.bundle import Bundle, bundle_size, bundle_storage
from .._objective.evaluation import Evaluation, Structure
from .._objective.objective import NonFiniteError, PlannedRead, evaluate_together
from .control import Solution
from .driver import Run

Key = TypeVar("Key")
MOST_SCORES = 256  # For each row, in a shared read of a dense X.
FLOAT32_RANGE = 1e-8, 1e10  # Of the largest value in a sparse X.
DIAGONAL_SUMS = 2  # Beside the gradient: Σ curvature · x, and Σ curvature · x².


class SharedRead(Protocol):
    room: int  # The runs to keep going at once.

    def size(self, use_float32: bool) -> int:
        """The most runs in one read."""

    def serves(self, run: Run) -> bool:
        """Whether it can give all that the run's next evaluation must."""

    def answer(self, runs: list[Run], use_float32: bool) -> None: ...


class DenseRead:
    """Any design and any classes, with threads over the rows."""

    def __init__(self, n_scores: int, threads: int | None) -> None:
        self.room = max(MOST_SCORES // n_scores, 1)
        self.threads = threads

    def size(self, use_float32: bool) -> int:
        return self.room

    def serves(self, run: Run) -> bool:
        return not run.needs_own_read

    def answer(self, runs: list[Run], use_float32: bool) -> None:
        batches: list[Any] = [run.objective.data for run in runs]
        thetas = [run.solver.pending()[0] for run in runs]
        sums = evaluate_together(batches, thetas, use_float32, self.threads)
        for run, loss, gradient in zip(runs, *sums, strict=True):
            run.solver.pending()[1][:] = gradient
            run.solver.supply(loss)


class SparseColumns:
    """A design with a sparse part, as all the threads' `BundledRead`s share it."""

    def __init__(self, design: Design) -> None:
        matrix = design.canonical().to_csr()
        largest = max(matrix.data.max(), -matrix.data.min())
        self.suits_float32 = FLOAT32_RANGE[0] < largest < FLOAT32_RANGE[1]
        if self.suits_float32:
            narrow = matrix.data.astype(np.float32)
            if np.array_equal(narrow, matrix.data):
                matrix.data = narrow
        self.storages = bundle_storage(matrix), bundle_storage(matrix.T.tocsr())


class BundledRead:
    """Binary models of a sparse X, on one thread."""

    room = bundle_size(True) + bundle_size(False) - 1  # One precision then has a full bundle.

    def __init__(self, columns: SparseColumns) -> None:
        self.bundle = Bundle(*columns.storages)

    def size(self, use_float32: bool) -> int:
        return bundle_size(use_float32)

    def serves(self, run: Run) -> bool:
        planned, preconditioner = run.objective.planned, run.solver.preconditioner
        if planned is not None and planned.sketch is not None:
            return planned.sketch.structure == Structure.DIAGONAL
        return preconditioner is None or not preconditioner.is_exact

    def answer(self, runs: list[Run], use_float32: bool) -> None:
        thetas, sums = [], []
        for run in runs:
            theta, gradient = run.solver.pending()
            extra = 0 if run.objective.planned is None else DIAGONAL_SUMS
            thetas.append(theta)
            sums.append([gradient, *np.empty((extra, *theta.shape))])
        losses = self.bundle.read([run.objective.data for run in runs], thetas, sums, use_float32)
        for run, theta, own, loss in zip(runs, thetas, sums, losses, strict=True):
            if (planned := run.objective.planned) is not None:
                gradient, first, diagonal = own
                found = Evaluation(
                    loss,
                    divergence=0,
                    movement=0,
                    gradient=gradient.copy(),
                    first=first,
                    diagonal=diagonal,
                )
                run.objective.planned_read = PlannedRead(theta.copy(), planned, found)
                run.objective.plan(None)
            run.solver.supply(loss)


def finish_together(
    runs: Iterable[tuple[Key, Run]], read: SharedRead
) -> Iterator[tuple[Key, Run, Solution | None]]:
    """As each run ends, which makes room for the next. The solution is None if X is not finite."""
    queue = iter(runs)
    waiting: dict[bool, list[tuple[Key, Run]]] = {True: [], False: []}
    moving = list(islice(queue, read.room))
    while moving or any(waiting.values()):
        while moving:
            key, run = moving.pop()
            try:
                solution = _advance(run, read)
            except NonFiniteError:
                solution = None
            else:
                if solution is None:
                    waiting[run.objective.use_float32].append((key, run))
                    continue
            yield key, run, solution
            moving += islice(queue, 1)
        # The precision whose read would be fullest goes next.
        use_float32 = max(waiting, key=lambda kind: len(waiting[kind]) / read.size(kind))
        size = read.size(use_float32)
        moving = waiting[use_float32][:size]
        del waiting[use_float32][:size]
        if moving:
            read.answer([run for _, run in moving], use_float32)


def _advance(run: Run, read: SharedRead) -> Solution | None:
    """To the run's end, or with None to an evaluation that the shared read can give."""
    while True:
        solution = run.finish(evaluates=False)
        if solution is not None or read.serves(run):
            return solution
        run.solver.evaluate()
