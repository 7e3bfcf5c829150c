"""Many fits to one X, whose solvers step in turn and share each read of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from .._objective.objective import NonFiniteError, evaluate_together
from .control import Solution
from .driver import Run


def finish_together(
    runs: Sequence[Run], threads: int | None
) -> Iterator[tuple[int, Solution | None]]:
    """(index, solution) as each run ends. The solution is None if X is not finite."""
    running = dict(enumerate(runs))
    while running:
        waiting: dict[bool, list[Run]] = {}
        for index, run in list(running.items()):
            try:
                while (solution := run.finish(evaluates=False)) is None and run.needs_own_read:
                    run.solver.evaluate()
            except NonFiniteError:
                solution = None
            else:
                if solution is None:
                    waiting.setdefault(run.objective.use_float32, []).append(run)
                    continue
            del running[index]
            yield index, solution
        for use_float32, alike in waiting.items():
            batches, thetas = zip(
                *[(run.objective.data, run.solver.trial_theta) for run in alike], strict=True
            )
            sums = evaluate_together(list(batches), list(thetas), use_float32, threads)
            for run, loss, gradient in zip(alike, *sums, strict=True):
                run.solver.supply(loss, np.ascontiguousarray(gradient))
