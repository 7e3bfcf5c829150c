"""A formula that has learnt its levels and knots, and turns any table into the same design."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..design import Design, Sparse
from ..memory import require_memory
from ..schema import Schema
from ..series import Factor, has_codes
from ..tables import as_panels, encode_levels
from .columns import Columns
from .expressions import FUNCTIONS, Interpreter, foreign_parts, parse
from .parts import Numbers, Part, response_of

DENSE_CELLS = 8  # An interaction with more combinations of levels is held sparsely.

Values = dict[int, Any]  # For each part: its `Numbers`, or each row's level, -1 if it is unseen.


class Interaction(NamedTuple):
    """Columns that are the products of some parts', of which the first varies fastest."""

    term: str
    parts: tuple[int, ...]
    reduced: tuple[bool, ...]  # Whether each leaves out its base.


@dataclass
class Formula:
    """The fields' names are part of the file format, where `interactions` are "blocks"."""

    text: str
    responses: list[Part]
    parts: list[Part]
    interactions: list[Interaction]
    variables: dict[str, tuple[Any, ...] | None]  # The columns, with the categorical ones' levels.
    flags: tuple[str, ...]  # The boolean ones.
    scope: dict[str, Any]  # What its other names stood for when it was fitted.
    is_trusted: bool = False  # Whether it was fitted here, and did not come from a file.

    def describe(self) -> dict[str, Any]:
        """As plain data, for a file."""
        parts, interactions = [*map(vars, self.parts)], [*map(tuple, self.interactions)]
        names = "text", "variables", "flags", "scope"
        return {name: getattr(self, name) for name in names} | {
            "responses": [*map(vars, self.responses)],
            "parts": parts,
            "blocks": interactions,
        }

    @classmethod
    def restore(cls, content: dict[str, Any], schema: Schema) -> Formula:
        for name in ("responses", "parts"):
            content[name] = [Part(**each) for each in content[name]]
        interactions = [Interaction(*each) for each in content.pop("blocks")]
        formula = cls(**content, interactions=interactions, is_trusted=False)
        formula.require_saveable()
        sizes = (math.prod(map(len, formula._labels(each))) for each in interactions)
        own = formula.layout[0] if sum(sizes) <= schema.n_columns + schema.n_levels else None
        if own is None or own.names != schema.names or own.levels.keys() != schema.levels.keys():
            raise ValueError("its formula does not fit its columns")
        return formula

    def require_saveable(self) -> None:
        codes = [
            parse(part.code) for part in (*self.responses, *self.parts) if part.code is not None
        ]
        foreign = [text for code in codes for text in foreign_parts(code, self.scope)]
        foreign += [name for name, value in self.scope.items() if not _is_constant(value)]
        if foreign:
            raise ValueError(
                f"A saved formula cannot use {foreign[0]}, because loading must run no code. "
                "Compute that as a column of the table. It may use arithmetic, comparisons, C, "
                f"and these functions: {', '.join(FUNCTIONS)}."
            )

    def interpreter(self, columns: Columns, is_slope: bool = False) -> Interpreter:
        return Interpreter(
            columns,
            variables=self.variables,
            scope=self.scope,
            state={},
            is_trusted=self.is_trusted,
            is_slope=is_slope,
        )

    def values(
        self, interpreter: Interpreter, unseen: str = "error", parts: Iterable[int] | None = None
    ) -> Values:
        found = {}
        for index in range(len(self.parts)) if parts is None else parts:
            part = self.parts[index]
            own = part.evaluate(interpreter, part.levels is not None)
            found[index] = self.encoded(index, own, unseen)
        return found

    def encoded(self, index: int, values: Numbers | Factor, unseen: str = "error") -> Any:
        part = self.parts[index]
        if not isinstance(values, Factor):
            if tuple(values) != part.labels:
                raise ValueError(f"The formula's {part.name} gives other columns than in the fit.")
            return values
        if part.levels is None:
            raise TypeError(f"{part.name} is categorical, but the model has it as a number.")
        codes = encode_levels({0: values}, self._alone[index], len(values.codes), unseen).indices
        return (
            codes[:, 0]
            if unseen == "error"
            else np.where(codes < len(part.levels), codes, -1)[:, 0]
        )

    @cached_property
    def _alone(self) -> list[Schema]:
        return [Schema(1, (part.name,), {0: part.levels or ()}) for part in self.parts]

    def is_coded(self, interaction: Interaction) -> bool:
        """Whether it is one categorical column of the design, which stays integer codes."""
        part = self.parts[interaction.parts[0]]
        is_plain = part.coding is None or not interaction.reduced[0]
        return len(interaction.parts) == 1 and part.levels is not None and is_plain

    def _labels(self, interaction: Interaction) -> Iterator[list[str]]:
        for index, is_reduced in zip(interaction.parts, interaction.reduced, strict=True):
            part = self.parts[index]
            labels = list(part.labels)
            if part.levels is not None and not (is_reduced and part.coding is not None):
                labels = [f"[{'<missing>' if each is None else each}]" for each in part.levels]
            if is_reduced and part.coding is None:
                del labels[part.base]
            yield [part.name + label for label in labels]

    @cached_property
    def layout(self) -> tuple[Schema, list[int]]:
        """The design's schema, and the interaction behind each of that one's columns."""
        names: list[str] = []
        owners: list[int] = []
        levels = {}
        for index, interaction in enumerate(self.interactions):
            part = self.parts[interaction.parts[0]]
            if self.is_coded(interaction):
                levels[len(names)], own = part.levels or (), [part.name]
            else:
                labels = list(self._labels(interaction))[::-1]
                size = math.prod(map(len, labels))
                require_memory(500.0 * size, f"The term {interaction.term}", "Use fewer levels.")
                own = [":".join(each[::-1]) for each in product(*labels)]
            names, owners = names + own, owners + [index] * len(own)
        kinds = dict.fromkeys(levels, "ordered")
        return Schema(len(names), tuple(names), levels, kinds=kinds, orders=levels), owners

    def as_plain(self, schema: Schema) -> Schema:
        """The schema in the table's own names, if every term is just one of its columns."""
        names = [self.parts[interaction.parts[0]].column for interaction in self.interactions]
        for interaction, name in zip(self.interactions, names, strict=True):
            is_numeric = (
                self.parts[interaction.parts[0]].levels is None and len(interaction.parts) == 1
            )
            if (
                name is None
                or names.count(name) > 1
                or not (is_numeric or self.is_coded(interaction))
            ):
                raise ValueError(
                    f"The formula's term {interaction.term} cannot be exported. "
                    "Fit a table that has its columns, which model.design_matrix gives."
                )
        flags = tuple(column for column, name in enumerate(names) if name in self.flags)
        return replace(schema, names=tuple(map(str, names)), flags=flags, formula=None)

    def columns(self, X: Any) -> Columns:
        """With the strings coded, which is quicker at once than in chunks."""
        columns = Columns.of(X, self.variables)
        for name, levels in self.variables.items():
            if levels is not None and has_codes(columns.series(name)):
                columns[name]
        return columns

    def response(self, columns: Columns) -> Any:
        return response_of(
            self.responses, replace(self.interpreter(columns), variables=columns.names)
        )

    def read(self, X: Any, unseen: str) -> Design:
        columns = Columns.of(X, self.variables)
        values = self.values(self.interpreter(columns), unseen)
        return self.design(values, columns.n_rows, unseen != "error")

    def design(
        self,
        values: Values,
        n_rows: int,
        has_unseen: bool = False,
        interactions: Sequence[Interaction] | None = None,
    ) -> Design:
        """Of some of the interactions, by default all. Unseen levels share one more column."""
        interactions = self.interactions if interactions is None else interactions
        coded = [interaction.parts[0] for interaction in interactions if self.is_coded(interaction)]
        firsts = np.cumsum([0, *(len(self.parts[index].levels or ()) for index in coded)]).tolist()
        codes = np.empty((n_rows, len(coded)), np.int32)
        for line, index, first in zip(codes.T, coded, firsts, strict=False):
            line[:] = first + (own := values[index])
            line[own < 0 if has_unseen else slice(0)] = firsts[-1]
        sparse = Sparse(None, codes, None, firsts[-1] + has_unseen) if coded else None

        numeric = [
            each
            for own in interactions
            if not self.is_coded(own)
            for each in self._products(own, values)
        ]
        dense = next((i for i, each in enumerate(numeric) if each.ndim > 1), len(numeric))
        if dense < len(numeric):  # A design has one sparse part, which takes in all that follows.
            from scipy.sparse import csr_array, hstack

            rest = [
                each if each.ndim > 1 else csr_array(1.0 * each[:, None])
                for each in numeric[dense:]
            ]
            sparse = Sparse.of(hstack(rest + ([sparse.to_csr()] if sparse else []), "csr"))
        return Design(n_rows, as_panels(numeric[:dense]), sparse)

    def _products(self, interaction: Interaction, values: Values) -> list[Any]:
        """The interaction's columns one by one, or as a single CSR matrix."""
        terms: list[tuple[int, Any]] = [(0, None)]  # Where each product of numbers starts.
        places, is_present, cells, width = 0, True, [0], 1  # Where each row's levels move it.
        for index, is_reduced in zip(interaction.parts, interaction.reduced, strict=True):
            part, own = self.parts[index], values[index]
            if part.levels is not None and not (is_reduced and part.coding is not None):
                size = len(part.levels) - is_reduced
                is_present = is_present & (own >= 0) & (own != (part.base if is_reduced else -1))
                places = places + width * (own - (is_reduced & (own > part.base))).astype(np.intp)
                cells = [cell + width * k for k in range(size) for cell in cells]
            else:
                if part.coding is not None:
                    lines = [np.append(line, 0)[own] for line in np.transpose(part.coding)]
                else:
                    lines = [
                        v for k, v in enumerate(own.values()) if k != part.base or not is_reduced
                    ]
                size = len(lines)
                _require_room(interaction, size * len(terms) * len(lines[0]) if lines else 0)
                terms = [
                    (
                        first + width * k,
                        line if term is None else np.multiply(term, line, dtype=float),
                    )
                    for k, line in enumerate(lines)
                    for first, term in terms
                ]
            width *= size
        if not isinstance(is_present, np.ndarray):
            return [term for _, term in terms]
        if len(cells) <= DENSE_CELLS:
            _require_room(interaction, width * len(is_present))
            masks = {cell: is_present & (places == cell) for cell in cells}
            with np.errstate(invalid="ignore"):
                columns = {
                    first + cell: mask if term is None else term * mask
                    for first, term in terms
                    for cell, mask in masks.items()
                }
            return [columns[place] for place in range(width)]
        from scipy.sparse import csr_array

        entries = [is_present * (1.0 if term is None else term) for _, term in terms]
        indices = (places * is_present)[:, None] + [first for first, _ in terms]
        starts = np.arange(len(indices) + 1) * len(terms)
        matrix = csr_array(
            (np.transpose(entries).ravel(), indices.ravel(), starts), (len(indices), width)
        )
        matrix.eliminate_zeros()
        return [matrix]


def _require_room(interaction: Interaction, cells: int) -> None:
    require_memory(
        8.0 * cells, f"The term {interaction.term}", "Use fewer columns in it, or fit_stream."
    )


def _is_constant(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_constant, value))
    return isinstance(value, int | float | str | None)
