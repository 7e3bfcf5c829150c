"""The linear program that decides separation where no guess does (Konis, 2007). It is bounded."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from threading import Thread
from typing import Any

import numpy as np

# Work is rows times entries, since it takes about a pivot for each row, and a pivot may touch all.
MOST_WORK = 2e9
PIVOTS_PER_ROW = 20
LEAST_PIVOTS = 2000
QUICK_WORK = 1e7  # It ends before Ctrl-C could be pressed.


class UndecidedError(ArithmeticError):
    """Rounding, or the size of the linear program, left neither proof."""


def require_small(work: float, most_work: float) -> None:
    if work > min(most_work, MOST_WORK):
        raise UndecidedError


def most_positive(
    wanted: Any, others: Any, most_work: float = MOST_WORK
) -> tuple[np.ndarray, np.ndarray]:
    """An x that makes no row negative and the most `wanted` rows positive, and which those are.

    It maximises Σ t, where wanted @ x ≥ t and 0 ≤ t ≤ 1.
    """
    from scipy import optimize, sparse

    is_gained = np.zeros(wanted.shape[0], bool)
    rows = sparse.vstack([wanted, others], format="csr")
    rows.eliminate_zeros()
    used = np.flatnonzero(np.diff(rows.indptr))
    count, size = int((used < len(is_gained)).sum()), rows.shape[1]
    if not count:
        return np.zeros(size), is_gained
    work = float(len(used)) * rows.nnz
    require_small(work, most_work)
    rows, units = _equilibrated(rows[used])
    program = partial(
        optimize.linprog,
        c=np.append(np.zeros(size), -np.ones(count)),
        A_ub=sparse.hstack([-rows, sparse.eye_array(len(used), count)]),
        b_ub=np.zeros(len(used)),
        bounds=[(None, None)] * size + [(0, 1)] * count,
        options={"maxiter": LEAST_PIVOTS + PIVOTS_PER_ROW * len(used)},
    )
    result = program() if work < QUICK_WORK else _interruptibly(program)
    if not result.success:
        raise UndecidedError
    is_gained[used[:count]] = result.x[size:] > 0.5
    return result.x[:size] * units, is_gained


def _equilibrated(rows: Any) -> tuple[Any, np.ndarray]:
    """(with columns of geometric mean 1 and rows of largest entry 1, the columns' factors)"""
    from scipy import sparse

    logs = abs(rows)
    logs.data = np.log(logs.data)
    counts = np.bincount(rows.indices, minlength=rows.shape[1])
    units = np.exp(-logs.sum(axis=0) / np.maximum(counts, 1))
    rows = rows @ sparse.diags_array(units)
    return sparse.diags_array(1 / abs(rows).max(axis=1).toarray().ravel()) @ rows, units


def _interruptibly(call: Callable[[], Any]) -> Any:
    """The solver never looks for signals, so this thread waits for it and does."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    try:
        Thread(target=run, daemon=True).start()
    except RuntimeError:  # The interpreter is shutting down, and no one is left to interrupt.
        run()
    return future.result()
