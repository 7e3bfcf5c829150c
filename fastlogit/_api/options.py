"""The options that every kind of fit shares."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.matrices import as_numbers
from .._data.messages import require_choice
from .._solvers.control import Iteration
from .._solvers.strategy import SOLVERS
from ..exceptions import ConvergenceWarning

MAX_ITER = 5000


@dataclass(slots=True)
class Options:
    """`fastlogit.fit` documents these."""

    l2: ArrayLike = 0.0
    l1: ArrayLike = 0.0
    intercept: bool = True
    solver: str = "auto"
    reference: Any = None
    bounds: tuple[ArrayLike | None, ArrayLike | None] | None = None
    firth: bool = False
    covariance: str | None = None
    baseline: Mapping[Any, Any] | None = None
    tol: float | None = None
    start: Any = None
    max_iter: int = MAX_ITER
    threads: int | None = None
    progress: bool = False
    callback: Callable[[Iteration], object] | None = None
    convergence_warning: type[Warning] = field(default=ConvergenceWarning, init=False)

    @classmethod
    def of(cls, given: Mapping[str, Any], function: str) -> Options:
        if unknown := sorted(given.keys() - {each.name for each in fields(cls) if each.init}):
            raise TypeError(f"{function}() got an unexpected keyword argument {unknown[0]!r}")
        return cls(**given)

    def but(self, **changes: Any) -> Options:
        changed = copy(self)
        for name, value in changes.items():
            setattr(changed, name, value)
        return changed

    def cluster(self) -> None:
        if self.covariance == "classical":
            raise ValueError('clusters give robust errors, so covariance cannot be "classical".')
        self.covariance = "robust"

    def __post_init__(self) -> None:
        require_choice("solver", self.solver, SOLVERS)
        require_choice("covariance", self.covariance, (None, "classical", "robust"))
        require_choice("intercept", self.intercept, (True, False))
        require_choice("firth", self.firth, (True, False))
        require_count("max_iter", self.max_iter)
        if self.threads is not None:
            require_count("threads", self.threads)
        if self.tol is not None and not (isinstance(self.tol, Real) and 0 <= self.tol < 1):
            raise ValueError(f"tol must be a number from 0 up to 1, not {self.tol!r}.")
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be a function, not {self.callback!r}.")
        if self.baseline is not None and not isinstance(self.baseline, Mapping):
            raise TypeError(f"baseline must map columns to levels, not {self.baseline!r}.")
        if self.bounds is not None and not (
            hasattr(self.bounds, "__len__") and len(self.bounds) == 2
        ):
            raise ValueError("bounds must be a pair, (lower, upper).")


def require_count(name: str, value: Any, least: int = 1) -> None:
    if not (type(value) is int or isinstance(value, Integral)) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def per_column(name: str, value: Any, n_columns: int) -> np.ndarray:
    """A number, or one for each column of X."""
    array = as_numbers(value, name).astype(np.float64)
    if array.shape not in ((), (n_columns,)):
        raise ValueError(
            f"{name} must be a number or have one for each of X's {n_columns} columns, "
            f"not shape {array.shape}."
        )
    return array


def strengths(name: str, value: Any, n_columns: int) -> np.ndarray:
    if type(value) is float and 0 <= value < math.inf:
        return np.array(value)
    array = per_column(name, value, n_columns)
    for column in np.flatnonzero(~((array >= 0) & (array < np.inf)))[:1]:
        where = f" for column {column}" if array.ndim else ""
        raise ValueError(
            f"{name} must be finite and not negative, but is {array.flat[column]}{where}."
        )
    return array
