"""What an exporter needs of a model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._data.messages import require_choice
from ..._data.schema import Schema


@dataclass
class Scoring:
    schema: Schema
    theta: np.ndarray  # (1 + the design's columns, scores)
    classes: np.ndarray
    has_offset: bool
    unseen: str
    is_absent: np.ndarray | None  # The levels that are unseen for this one of many models.

    def __post_init__(self) -> None:
        require_choice("unseen", self.unseen, ("zero", "error"))
        if (formula := self.schema.formula) is not None:
            self.schema = formula.as_plain(self.schema)
        if not np.isfinite(self.theta).all():
            raise ValueError("The model's coefficients are not finite, so it cannot be exported.")

    @property
    def numeric(self) -> list[int]:
        """The columns of X behind the rows of `slopes`."""
        return self.schema.sources[: self.schema.n_numeric].tolist()

    @property
    def slopes(self) -> np.ndarray:
        return self.theta[1 : 1 + self.schema.n_numeric]

    def factors(self) -> Iterator[tuple[int, dict[Any, np.ndarray]]]:
        """Each categorical column, and what each level adds to the scores. None is "missing"."""
        for column, places in self.schema.level_indices.items():
            yield (
                column,
                {
                    level: self.theta[1 + self.schema.n_numeric + place]
                    for level, place in places.items()
                    if self.is_absent is None or not self.is_absent[place]
                },
            )
