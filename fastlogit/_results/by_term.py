"""Results that have a figure for each class and term."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .._data.arrays import as_array
from .tables import Report, Table, cell

SHOWN_TERMS = 200  # For each class.


class ByTerm(Report):
    """Its `_figures` are attributes of shape (rows of a model's `coef`, terms)."""

    terms: tuple[str, ...]
    level: float
    _figures: tuple[str, ...]
    _compared: dict[int, Any]  # The class of each row that is shown.
    _first_term = 0
    _n_leading = 1  # The terms before the features.

    def _columns(self) -> dict[str, Any]:
        rows, first = list(self._compared), self._first_term
        terms, labels = list(self.terms[first:]), self._compared.values()
        columns = {"class": as_array(list(labels)).repeat(len(terms)), "term": terms * len(rows)}
        return columns | {name: getattr(self, name)[rows, first:].ravel() for name in self._figures}

    def _ends(self) -> dict[str, np.ndarray]:
        tail = 50 * (1 - self.level)
        return {f"[{tail:g}%": self.ci_lower, f"{100 - tail:g}%]": self.ci_upper}  # type: ignore[attr-defined]

    def _tables(self, caption: str, columns: Mapping[str, np.ndarray]) -> Iterator[Table]:
        shown = self._shown()
        for k, label in self._compared.items():
            rows = [
                [self.terms[j], *(cell(name, values[k, j]) for name, values in columns.items())]
                for j in shown
            ]
            yield Table(f"Class {label}{caption}", [["", *columns], *rows])

    def _shown(self) -> list[int]:
        leading = range(self._first_term, self._n_leading)[: SHOWN_TERMS // 10]
        return [
            j for j in (*leading, *range(self._n_leading, len(self.terms))) if j < len(self.terms)
        ][:SHOWN_TERMS]

    def _more(self) -> list[str]:
        hidden = len(self.terms) - self._first_term - len(self._shown())
        return [f"to_frame() has {hidden:,} more terms."] * (hidden > 0)
