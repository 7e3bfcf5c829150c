"""Several models in one table, as papers print them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..summary import Summary
from ..tables import Page, Report, Table, cell

STARS = 0.05, 0.01, 0.001
STATISTICS = {"n": "n", "loglik": "log-likelihood", "aic": "AIC", "pseudo_r2": "McFadden's R²"}


class SideBySide(Report):
    """What `side_by_side` returns. It prints as text, and has `to_html` and `to_latex`."""

    def __init__(self, models: Mapping[str, Any], odds_ratios: bool) -> None:
        self.summaries: dict[str, Summary] = {name: own.summary() for name, own in models.items()}
        self.absorbed = [
            [own._schema.name(j) for j in own._schema.absorbed] for own in models.values()
        ]
        self.odds_ratios = odds_ratios

    def _columns(self) -> dict[str, list[Any]]:
        parts = {name: own._columns() for name, own in self.summaries.items()}
        columns = {"model": [name for name, own in parts.items() for _ in own["term"]]}
        return columns | {
            figure: [value for own in parts.values() for value in own[figure]]
            for figure in next(iter(parts.values()))
        }

    def _page(self) -> Page:
        fits = [(name, own, k) for name, own in self.summaries.items() for k in own._compared]
        header = [
            name if len(own._compared) == 1 else f"{name} {own._compared[k]}"
            for name, own, k in fits
        ]
        columns = [self._cells(own, k) for _, own, k in fits]
        rows = [["", *header]]
        for term in dict.fromkeys(term for own in columns for term in own):
            estimates, errors = zip(*(own.get(term, ("", "")) for own in columns), strict=True)
            rows += [[term, *estimates], *[["", *errors]] * any(errors)]
        absorbed = dict(zip(self.summaries, self.absorbed, strict=True))
        for column in dict.fromkeys(each for own in self.absorbed for each in own):
            rows.append([column, *("absorbed" * (column in absorbed[name]) for name, *_ in fits)])
        rows.append(["odds of", *(f"{own._compared[k]} to {own.reference}" for _, own, k in fits)])
        rows.append(["errors", *(own._fit.errors or "none" for _, own, _ in fits)])
        for figure, label in STATISTICS.items():
            style = {"n": ",.12g", "pseudo_r2": ".3f"}.get(figure, ",.1f")
            values = [getattr(own, figure) for _, own, _ in fits]
            rows.append([label, *("" if np.isnan(own) else format(own, style) for own in values)])
        shown = (
            "Odds ratios, with 95% intervals"
            if self.odds_ratios
            else "Log-odds, with standard errors"
        )
        marks = ", ".join(f"{'*' * count} p < {p}" for count, p in enumerate(STARS, 1))
        notes = [f"{name}: {note}" for name, own in self.summaries.items() for note in own.notes]
        return Page([], [Table("", rows)], [f"{shown} in brackets. {marks}.", *notes])

    def _cells(self, summary: Summary, k: int) -> dict[str, tuple[str, str]]:
        cells = {}
        for j in range(summary._first_term, len(summary.terms)):
            stars = "*" * sum(summary.p_value[k, j] < p for p in STARS)
            estimate, spread = summary.coef[k, j], [summary.std_error[k, j]]
            if self.odds_ratios:
                estimate, spread = (
                    summary.odds_ratio[k, j],
                    [summary.odds_ratio_lower[k, j], summary.odds_ratio_upper[k, j]],
                )
            below = "" if np.isnan(spread[0]) else f"({', '.join(cell('', own) for own in spread)})"
            cells[summary.terms[j]] = cell("coef", estimate) + stars, below
        return cells


def side_by_side(
    models: Mapping[str, Any] | Sequence[Any], *, odds_ratios: bool = False
) -> SideBySide:
    """A table with a column for each model, from a list of them or a mapping from their names."""
    if not isinstance(models, Mapping):
        listed = [models] if hasattr(models, "summary") else models
        models = {f"({number})": model for number, model in enumerate(listed, 1)}
    if not models or not all(hasattr(model, "_inference") for model in models.values()):
        raise TypeError("side_by_side takes a list of one or more models, or a dict of them.")
    return SideBySide({str(name): model for name, model in models.items()}, odds_ratios)
