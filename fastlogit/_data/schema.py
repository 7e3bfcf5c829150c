"""How the columns of X, as the user gave them, become the columns of a design."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from .messages import listed

UNSAVED = {"saved": False}


class ColumnCountError(ValueError):
    count: int


@dataclass
class Schema:
    """A design has the numeric columns first, and then one column for each level.

    A model's features are in the user's order, and lack the baseline levels. It never changes.
    """

    n_columns: int
    names: tuple[str, ...] | None = None  # None for an array.
    levels: Mapping[int, tuple[Any, ...]] = field(default_factory=dict)  # None is "missing".
    baselines: Mapping[int, int] = field(default_factory=dict)  # Column -> index of its level.
    flags: tuple[int, ...] = ()  # The boolean columns, which SQL does not take for numbers.
    formula: Any = field(default=None, compare=False)  # It makes these columns from a raw table.
    absorbed: tuple[int, ...] = ()  # The categorical columns whose levels are not features,
    effects: np.ndarray | None = field(default=None, compare=False)  # and what those levels add.
    # How the categorical columns were typed, which only a fit needs: each one's `Factor.kind`,
    # and all the levels of the ordered ones, used or not.
    kinds: Mapping[int, str] = field(default_factory=dict, compare=False, metadata=UNSAVED)
    orders: Mapping[int, Sequence[Any]] = field(
        default_factory=dict, compare=False, metadata=UNSAVED
    )

    def name(self, column: int) -> str:
        return f"x{column}" if self.names is None else self.names[column]

    def describe(self, column: int) -> str:
        return f"column {column}" if self.names is None else f"column {self.names[column]!r}"

    def require_columns(self, given: int) -> None:
        if given != self.n_columns:
            error = ColumnCountError(f"X has {given} columns, but the model has {self.n_columns}.")
            error.count = given
            raise error

    @property
    def n_numeric(self) -> int:
        return self.n_columns - len(self.levels)

    @cached_property
    def n_levels(self) -> int:
        return sum(map(len, self.levels.values()))

    @property
    def n_features(self) -> int:
        absorbed = sum(len(self.levels[column]) for column in self.absorbed)
        return self.n_numeric + self.n_levels - len(self.baselines) - absorbed

    @property
    def variables(self) -> tuple[str, ...] | None:
        """The columns that a table to predict needs."""
        return self.names if self.formula is None else tuple(self.formula.variables)

    @property
    def absorbed_names(self) -> list[str]:
        return [self.name(column) for column in self.absorbed]

    @cached_property
    def is_absorbed(self) -> np.ndarray:
        """For each of the design's columns."""
        return np.isin(self.sources, self.absorbed)

    @cached_property
    def level_indices(self) -> dict[int, dict[Any, int]]:
        """For each categorical column, the places of its levels among those of all columns."""
        return {
            column: dict(zip(levels, count(self.first_level[column] - self.n_numeric)))
            for column, levels in self.levels.items()
        }

    @property
    def missing_levels(self) -> list[int]:
        """The design's columns that stand for a missing category."""
        ends = ((self.first_level[column], levels) for column, levels in self.levels.items())
        return [first + len(levels) - 1 for first, levels in ends if levels[-1:] == (None,)]

    @cached_property
    def sources(self) -> np.ndarray:
        """The column of X behind each column of the design."""
        numeric = np.delete(np.arange(self.n_columns), list(self.levels))
        counts = [len(levels) for levels in self.levels.values()]
        return np.concatenate([numeric, np.repeat(np.fromiter(self.levels, np.intp), counts)])

    @cached_property
    def first_level(self) -> dict[int, int]:
        """Where each categorical column starts in the design."""
        counts = [len(levels) for levels in self.levels.values()]
        starts = np.cumsum([self.n_numeric, *counts]).tolist()
        return dict(zip(self.levels, starts, strict=False))

    @property
    def dropped(self) -> list[int]:
        """The design's columns that are baselines."""
        return [self.first_level[column] + level for column, level in self.baselines.items()]

    @cached_property
    def features(self) -> np.ndarray:
        """The design's column behind each feature of a model."""
        if not self.levels:
            return np.arange(self.n_columns)
        order = np.argsort(self.sources, kind="stable")
        return order[~(np.isin(order, self.dropped) | self.is_absorbed[order])]

    def feature_names(self, design_columns: Iterable[int] | None = None) -> tuple[str, ...]:
        columns = self.features.tolist() if design_columns is None else design_columns
        return tuple(map(self._feature_name, columns))

    def _feature_name(self, design_column: int) -> str:
        column = int(self.sources[design_column])
        if column not in self.levels:
            return self.name(column)
        level = self.level(design_column)
        return f"{self.name(column)}[{'<missing>' if level is None else level}]"

    def level(self, design_column: int) -> Any:
        column = int(self.sources[design_column])
        return self.levels[column][design_column - self.first_level[column]]

    def per_design_column(self, values: np.ndarray) -> np.ndarray:
        """Spreads a number, or one for each column of X, over the design's columns."""
        return values[self.sources] if self.levels and values.ndim else values

    def to_features(self, values: np.ndarray) -> np.ndarray:
        """Reorders the last axis from the design's columns to a model's features."""
        return values[..., self.features] if self.levels else values

    def to_theta(self, coef: np.ndarray, intercept: np.ndarray, columns: int = 0) -> np.ndarray:
        """A model's coefficients, laid out for its design. Unseen levels add to its `columns`."""
        columns = columns or (len(self.sources) if self.levels else self.n_columns)
        theta = np.zeros((1 + columns, len(coef)))
        theta[0] = intercept
        theta[1 + self.features if self.levels else slice(1, None)] = coef.T
        if self.effects is not None:
            theta[1 + np.flatnonzero(self.is_absorbed), 0] = self.effects
        return theta

    def source_name(self, column: int) -> str | None:
        """Of the user's column that a categorical one was made from, if it is just one."""
        if self.formula is None:
            return self.name(column)
        interaction = self.formula.interactions[self.formula.layout[1][column]]
        return self.formula.parts[interaction.parts[0]].column

    def with_baselines(self, unpenalised: Sequence[int], chosen: Mapping[Any, Any]) -> Schema:
        """Drops a level of each unpenalised categorical column, and every `chosen` level."""
        baselines = dict.fromkeys(unpenalised, 0)
        columns = {self.name(column): column for column in self.levels}
        for name, level in chosen.items():
            if (column := columns.get(str(name))) is None:
                raise ValueError(f"baseline names {name!r}, which is not a categorical column.")
            if column in self.absorbed:
                raise ValueError(f"baseline names {name!r}, which is absorbed and so has none.")
            if level not in self.levels[column]:
                known = listed([*map(repr, self.levels[column])])
                raise ValueError(f"baseline: column {name!r} has no level {level!r}, only {known}.")
            baselines[column] = self.levels[column].index(level)
        return replace(self, baselines=baselines)
