"""The options that every kind of fit shares."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._data.arrays import as_numbers
from .._data.labels import encode
from .._data.messages import listed, require_choice
from .._data.schema import Schema
from .._kernels.machine import allow_late_imports
from .._objective.family import Family
from .._objective.registry import find_family
from .._solvers.control import Iteration
from .._solvers.strategy import SOLVERS
from ..exceptions import ConvergenceWarning

MAX_ITER = 5000


PerColumn = ArrayLike | Mapping[Any, Any]


class Dialect(NamedTuple):
    """How an entry point reads its input, and words its warnings."""

    penalty_advice: str = "Add a penalty (l2=1)"
    has_firth: bool = True
    convergence_warning: type[Warning] = ConvergenceWarning
    is_lenient: bool = False  # Whether ambiguous input gets a warning, and not an error.


@dataclass(slots=True)
class Options:
    """`fastlogit.fit` documents these."""

    l2: PerColumn = 0.0
    l1: PerColumn = 0.0
    intercept: bool = True
    solver: str = "auto"
    reference: Any = None
    bounds: Any = None
    firth: bool = False
    covariance: str | None = None
    baseline: Mapping[Any, Any] | None = None
    tol: float | None = None
    start: Any = None
    max_iter: int = MAX_ITER
    threads: int | None = None
    progress: bool = False
    callback: Callable[[Iteration], object] | None = None
    standardize: bool = False
    class_weight: Any = None
    missing: str = "error"
    l1_groups: Any = None
    family: str = "logit"
    dialect: Dialect = field(default=Dialect(), init=False)

    @classmethod
    def of(cls, given: Mapping[str, Any], function: str, family: str | None = None) -> Options:
        """`family` is one that the function itself implies."""
        if family is not None:
            require_choice("family", given.get("family", family), (family,))
            given = {**given, "family": family}
        if unknown := sorted(given.keys() - {each.name for each in fields(cls) if each.init}):
            raise TypeError(f"{function}() got an unexpected keyword argument {unknown[0]!r}")
        return cls(**given)

    @property
    def family_type(self) -> type[Family]:
        return find_family(self.family)

    def but(self, **changes: Any) -> Options:
        changed = copy(self)
        for name, value in changes.items():
            setattr(changed, name, value)
        return changed

    def settle_covariance(self, weighting: str, has_clusters: bool) -> None:
        """Clusters and sampling weights imply robust errors. Only frequencies allow classical."""
        if has_clusters or weighting == "sample":
            if self.covariance == "classical":
                name = "clusters" if has_clusters else "sampling_weights"
                raise ValueError(f'{name} give robust errors, so covariance cannot be "classical".')
            self.covariance = "robust"
        elif self.covariance == "classical" and not self.counts_rows(weighting):
            cause = "Weights that are not whole numbers"
            remedy = 'Use covariance="robust", which treats them as sampling_weights.'
            raise ValueError(
                f"{cause if weighting == 'fractions' else 'Class weights'} cannot be frequencies, "
                "so classical errors would be wrong. "
                + ("Firth's method has no errors for sampling_weights." if self.firth else remedy)
            )

    def counts_rows(self, weighting: str) -> bool:
        """Whether the weights say how many independent observations there are."""
        return weighting == "frequencies" and self.class_weight is None

    def __post_init__(self) -> None:
        allow_late_imports()
        find_family(self.family)
        require_choice("solver", self.solver, SOLVERS)
        require_choice("covariance", self.covariance, (None, "classical", "robust"))
        require_choice("intercept", self.intercept, (True, False))
        require_choice("firth", self.firth, (True, False))
        require_choice("standardize", self.standardize, (True, False))
        require_choice("missing", self.missing, ("error", "drop"))
        require_count("max_iter", self.max_iter)
        if self.threads is not None:
            require_count("threads", self.threads)
        if self.tol is not None and not (isinstance(self.tol, Real) and 0 <= self.tol < 1):
            raise ValueError(f"tol must be a number from 0 up to 1, not {self.tol!r}.")
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be a function, not {self.callback!r}.")
        if self.baseline is not None and not isinstance(self.baseline, Mapping):
            raise TypeError(f"baseline must map columns to levels, not {self.baseline!r}.")
        if self.bounds is not None:
            self.bounds = _as_sides(self.bounds)


def _as_sides(bounds: Any) -> tuple[Any, Any]:
    """(lower, upper), from such a pair or from {column: such a pair}."""
    is_by_column = isinstance(bounds, Mapping)
    for pair in bounds.values() if is_by_column else [bounds]:
        if not (hasattr(pair, "__len__") and len(pair) == 2) or hasattr(pair, "keys"):
            raise ValueError("bounds must be a pair, (lower, upper), or map columns to such pairs.")
    if is_by_column:
        return {k: v[0] for k, v in bounds.items()}, {k: v[1] for k, v in bounds.items()}
    return bounds[0], bounds[1]


def require_count(name: str, value: Any, least: int = 1) -> None:
    if not (type(value) is int or isinstance(value, Integral)) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def per_column(name: str, value: Any, schema: Schema, default: float) -> np.ndarray:
    """A number, or one for each column of X. Columns that a mapping leaves out get the default."""
    if has_names(value, schema.names):
        value = by_name(name, value, [*map(schema.name, range(schema.n_columns))], default)
        for column in schema.absorbed:
            if value[column] is not None and value[column] != default:
                raise ValueError(
                    f"{name} names {schema.name(column)!r}, which is absorbed, and so is neither "
                    "penalised nor bounded. Use it as a categorical column in place of that."
                )
    array = as_numbers(default if value is None else value, name).astype(np.float64)
    if array.shape not in ((), (schema.n_columns,)):
        raise ValueError(
            f"{name} must be a number or have one for each of X's {schema.n_columns} columns, "
            f"not shape {array.shape}."
        )
    return array


def column_groups(given: Any, schema: Schema) -> np.ndarray:
    """An index for each column of X. Those that a mapping leaves out stand alone."""
    alone = np.arange(schema.n_columns)
    if isinstance(given, str):
        require_choice("l1_groups", given, ("columns",))
        if (formula := schema.formula) is None:
            return alone
        given = [formula.interactions[owner].term for owner in formula.layout[1]]
    if has_names(given, schema.names):
        labels = by_name("l1_groups", given, [*map(schema.name, alone.tolist())], math.nan)
        places: dict[Any, int] = {}
        return np.array(
            [places.setdefault(each if each == each else (j,), j) for j, each in enumerate(labels)]
        )
    if np.shape(given) != alone.shape:
        raise ValueError(
            f"l1_groups must have a label for each of X's {schema.n_columns} columns, not shape "
            f"{np.shape(given)}."
        )
    return encode(given, "l1_groups", schema.n_columns).codes


def has_names(value: Any, names: Sequence[str] | None) -> bool:
    """A pandas Series has none if its index only counts, or if X has none to match its own."""
    if not (hasattr(value, "iloc") and value.ndim == 1):
        return isinstance(value, Mapping)
    if value.index.dtype.kind not in "iu":
        return names is not None
    is_count = np.array_equal(value.index, np.arange(len(value)))
    return not is_count or {*map(str, value.index)} <= set(names or ())


def by_name(option: str, values: Any, names: Sequence[str], default: float) -> list[Any]:
    places, found = {name: place for place, name in enumerate(names)}, {}
    for key, value in values.items():
        place = places.get(str(key), places.get(f"x{key}") if isinstance(key, Integral) else None)
        if place is None:
            raise ValueError(f"{option} names {key!r}, which is not among {listed(names)}.")
        if place in found:
            raise ValueError(f"{option} names {key!r} twice.")
        found[place] = value
    return [default if found.get(place) is None else found[place] for place in range(len(names))]


def strengths(name: str, value: Any, schema: Schema, default: float = 0.0) -> np.ndarray:
    if type(value) is float and 0 <= value < math.inf:
        return np.array(value)
    array = per_column(name, math.nan if value is None else value, schema, default)
    for column in np.flatnonzero(~((array >= 0) & (array < np.inf)))[:1]:
        where = f" for {schema.describe(column)}" if array.ndim else ""
        raise ValueError(
            f"{name} must be finite and not negative, but is {array.flat[column]}{where}."
        )
    return array
