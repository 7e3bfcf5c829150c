"""The result of a scan."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr

from .tables import Page, Report, Table

SHOWN = 10
COLUMNS = (
    "coef",
    "std_error",
    "statistic",
    "p_value",
    "log10_p",
    "q_value",
    "n",
    "status",
    "firth",
)
SMALLEST_LOG10 = -300  # Of a number that a float holds with all its digits.


@dataclass(eq=False, repr=False)
class Scan(Report):
    """Arrays of shape (candidates,), or (outcomes, candidates). What is not defined is NaN.

    Attributes
    ----------
    coef, std_error : each candidate's log-odds ratio, and its classical error
    statistic : the test's, which under the null is χ² on one degree of freedom
    n : the rows that the model has
    status : "converged", "separated" (`coef` is ±inf), "constant", "aliased" (a combination of the
        covariates), "one_class", "invalid" (an infinite value) or "stalled"
    gap : as in `Model`
    firth : whether the model is by Firth's method
    names, outcomes : those of a table's columns, or None
    test : "wald", "lr" or "score"
    """

    coef: np.ndarray
    std_error: np.ndarray
    statistic: np.ndarray
    n: np.ndarray
    status: np.ndarray
    gap: np.ndarray
    firth: np.ndarray
    names: tuple[str, ...] | None
    outcomes: tuple[str, ...] | None
    test: str

    @property
    def converged(self) -> np.ndarray:
        return self.status == "converged"

    @property
    def log10_p(self) -> np.ndarray:
        """The logarithm of `p_value`, which is negative, and keeps its digits where that is 0."""
        return np.minimum(log_ndtr(-np.sqrt(self.statistic)) + math.log(2), 0) / math.log(10)

    @property
    def p_value(self) -> np.ndarray:
        return 10**self.log10_p

    @property
    def q_value(self) -> np.ndarray:
        """Adjusted for false discovery over all the tests (Benjamini and Hochberg, 1995)."""
        p = self.p_value
        order = np.argsort(p, axis=None)[: np.count_nonzero(~np.isnan(p))]
        scaled = p.flat[order] * len(order) / np.arange(1, 1 + len(order))
        p.flat[order] = np.minimum.accumulate(scaled[::-1])[::-1]
        return p

    def _columns(self) -> dict[str, np.ndarray]:
        columns = {name: getattr(self, name).ravel() for name in COLUMNS}
        return self._keys(np.arange(self.coef.size)) | columns

    def _keys(self, models: np.ndarray) -> dict[str, np.ndarray]:
        places = np.unravel_index(models, self.coef.shape)
        axes = {"outcome": self.outcomes, "candidate": self.names}
        return {
            axis: own if names is None else np.array(names)[own]
            for (axis, names), own in zip(list(axes.items())[-len(places) :], places, strict=True)
        }

    def _page(self) -> Page:
        logs = self.log10_p.ravel()
        best = np.argsort(logs, kind="stable")[:SHOWN]
        columns = {axis: [*map(str, own)] for axis, own in self._keys(best).items()}
        for name, values in {"coef": self.coef, "std error": self.std_error}.items():
            columns[name] = [format(value, "#.4g") for value in values.flat[best]]
        columns["p"] = [_from_log(value) for value in logs[best]]
        columns["status"] = self.status.flat[best].tolist()
        counts = zip(*np.unique(self.status, return_counts=True), strict=True)
        tally = ", ".join(f"{count:,} {status}" for status, count in counts)
        title = f'Scan by the "{self.test}" test: {tally}. The smallest p-values:'
        rows = [list(columns), *map(list, zip(*columns.values(), strict=True))]
        return Page([], [Table(title, rows)])


def _from_log(log10: float) -> str:
    if not -math.inf < log10 < SMALLEST_LOG10:
        return format(10**log10, "#.3g")
    return f"{10 ** (log10 % 1):.2f}e{math.floor(log10)}"
