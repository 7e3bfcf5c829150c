"""Rows of cells as text, HTML and LaTeX, and columns as a data frame. Names always stay text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib import import_module
from typing import Any, NamedTuple

from .._data.messages import require_choice

SHOWN_ROWS = 10
LATEX_ESCAPES = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*-`'"}  # Syntax after a line break, or in pairs.
    | {"\n": " ", "\r": " ", "χ": r"$\chi$", "²": r"$^2$", "±": r"$\pm$"}
    | {
        mark: f"\\text{name}{{}}"
        for mark, name in {
            "\\": "backslash",
            "~": "asciitilde",
            "^": "asciicircum",
            "<": "less",
            ">": "greater",
            "|": "bar",
        }.items()
    }
)


class Table(NamedTuple):
    caption: str
    rows: list[list[str]]  # The header comes first, and each row starts with its name.


class Page(NamedTuple):
    heading: Sequence[str]
    tables: Sequence[Table]
    notes: Sequence[str] = ()


class Report:
    """A result that prints as tables, shows in a notebook, and becomes a data frame."""

    def _page(self) -> Page:
        raise NotImplementedError

    def _columns(self) -> Mapping[str, Any]:
        raise NotImplementedError

    def to_frame(self, library: str = "pandas") -> Any:
        """A "pandas", "polars" or "pyarrow" table."""
        require_choice("library", library, ("pandas", "polars", "pyarrow"))
        module, columns = import_module(library), self._columns()
        return module.table(columns) if library == "pyarrow" else module.DataFrame(columns)

    def __repr__(self) -> str:
        heading, tables, notes = self._page()
        rows = [row for table in tables for row in table.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

        def line(row: list[str]) -> str:
            numbers = map(str.rjust, row[1:], widths[1:])
            return "  ".join([row[0].ljust(widths[0]), *numbers]).rstrip()

        blocks = [[*filter(None, [caption]), *map(line, rows)] for caption, rows in tables]
        return "\n\n".join("\n".join(block) for block in [heading, *blocks, notes] if block)

    def to_html(self) -> str:
        """What a notebook shows."""

        def line(row: list[str], tag: str) -> str:
            name = f'<th style="text-align: left">{escape(row[0])}</th>'
            return f"<tr>{name}{''.join(f'<{tag}>{escape(c)}</{tag}>' for c in row[1:])}</tr>"

        heading, tables, notes = self._page()
        parts = [f"<p>{'<br>'.join(map(escape, heading))}</p>"] if heading else []
        for caption, (header, *rows) in tables:
            parts.append(
                f"<table><caption>{escape(caption)}</caption><thead>{line(header, 'th')}</thead>"
                f"<tbody>{''.join(line(row, 'td') for row in rows)}</tbody></table>"
            )
        parts += [f"<p>{escape(note)}</p>" for note in notes]
        return f"<div>{''.join(parts)}</div>"

    def _repr_html_(self) -> str:
        return self.to_html()

    def to_latex(self) -> str:
        """`tabular` environments between paragraphs, which need no package."""

        def line(row: Iterable[str]) -> str:
            return " & ".join(cell.translate(LATEX_ESCAPES) for cell in row) + r" \\"

        heading, tables, notes = self._page()
        parts = [text.translate(LATEX_ESCAPES) for text in heading]
        for caption, (header, *rows) in tables:
            opening = r"\begin{tabular}{l" + "r" * (len(header) - 1) + "}"
            body = [opening, r"\hline", line(header), r"\hline", *map(line, rows), r"\hline"]
            parts += [caption.translate(LATEX_ESCAPES), "\n".join([*body, r"\end{tabular}"])]
        parts += [text.translate(LATEX_ESCAPES) for text in notes]
        return "\n\n".join(filter(None, parts))


def cell(column: str, value: float) -> str:
    if column == "p" and value < 1e-300:
        return "<1e-300"
    if column == "coef" and value == float("inf"):
        return "+inf"
    return format(value, {"z": ".2f", "p": "#.3g"}.get(column, "#.4g")).rstrip(".")


def first_rows(columns: Mapping[str, Any]) -> Page:
    """Of a result that has figures for each row of X."""
    count = len(next(iter(columns.values())))
    rows = [
        [str(i), *(cell("", own[i]) for own in columns.values())] for i in range(count)[:SHOWN_ROWS]
    ]
    more = [f"to_frame() has {count - SHOWN_ROWS:,} more rows."] * (count > SHOWN_ROWS)
    return Page([], [Table("", [["", *columns], *rows])], more)
