"""A model's coefficients and their uncertainty, as arrays, text, HTML and a data frame."""

from __future__ import annotations

import math
from collections.abc import Iterator
from importlib import import_module
from statistics import NormalDist
from typing import Any, Protocol

import numpy as np

from .._data.messages import listed
from .record import Inference
from .tables import Page, Report, Table, cell

COLUMNS = (
    "coef", "std_error", "z", "p_value", "ci_lower", "ci_upper",
    "odds_ratio", "odds_ratio_lower", "odds_ratio_upper",
)  # fmt: skip
METHODS = {
    "likelihood": "maximum likelihood",
    "firth": "Firth's bias reduction",
    "penalised": "penalised likelihood",
    "bounded": "maximum likelihood within bounds",
}
SHOWN_TERMS = 200  # For each class.
FEW_CLUSTERS = 30


class Estimates(Protocol):
    """What a summary reads of a model."""

    coef: np.ndarray
    intercept: np.ndarray
    classes: np.ndarray
    status: str
    aliased: tuple[str, ...]
    separating: tuple[str, ...]
    _inference: Inference
    n_dropped: int

    @property
    def feature_names(self) -> tuple[str, ...]: ...


class Summary(Report):
    """What `Model.summary` returns. A statistic that is not valid for the fit is NaN.

    Attributes
    ----------
    terms : "intercept", and then the model's features
    coef, std_error, z, p_value, ci_lower, ci_upper : (rows of the model's `coef`, terms)
        Wald statistics. With more than two classes, each row is against `reference`.
        A term that has no finite estimate is ±inf in `coef`, and NaN in the others.
    odds_ratio, odds_ratio_lower, odds_ratio_upper : the exponentials of `coef` and its interval
    classes, reference : the model's labels, and the one that the odds are against
    level : the intervals' confidence
    n : the total weight of the rows, or with `sampling_weights` their number
    n_params : the number of estimated coefficients
    loglik, aic, bic, deviance, null_deviance : without penalties or binomial coefficients
    notes : what a reader of the table needs to know
    """

    def __init__(self, model: Estimates, level: float = 0.95) -> None:
        if not (isinstance(level, float | np.floating) and 0 < level < 1):
            raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
        fit, n_classes = model._inference, len(model.classes)
        self._fit, self.level, self.classes = fit, level, model.classes
        self.terms = ("intercept", *model.feature_names)
        self.coef = np.column_stack([model.intercept, model.coef])
        if n_classes == 2:
            self.reference, self._compared = model.classes[0], {0: model.classes[1]}
        else:
            reference = n_classes - 1 if fit.reference is None else fit.reference
            self.coef = self.coef - self.coef[reference]
            self._compared = dict(enumerate(model.classes))
            self.reference = self._compared.pop(reference)

        self.std_error = np.full(self.coef.shape, np.nan)
        if fit.covariance is not None:
            variances = np.maximum(fit.covariance.diagonal(), 0)
            self.std_error = np.sqrt(variances).reshape(self.coef.shape)
        if fit.limits is not None:
            self.coef = np.where(fit.limits, np.copysign(np.inf, fit.limits), self.coef)
            self.std_error[fit.limits != 0] = np.nan
        self.std_error[np.isnan(self.coef)] = np.nan
        margin = -NormalDist().inv_cdf((1 - level) / 2) * self.std_error
        self.ci_lower, self.ci_upper = self.coef - margin, self.coef + margin
        with np.errstate(all="ignore"):
            self.z = self.coef / self.std_error
            self.p_value = two_sided(self.z)
            self.odds_ratio = np.exp(self.coef)
            self.odds_ratio_lower = np.exp(self.ci_lower)
            self.odds_ratio_upper = np.exp(self.ci_upper)

        self.n, self.loglik = fit.n_sampled or fit.total_weight, fit.loglik
        n_terms = fit.has_intercept + model.coef.shape[1] - len(model.aliased)
        self.n_params = (n_classes - 1) * n_terms
        freedom = self.n_params if fit.is_regular and fit.counts_rows else math.nan
        self.aic = 2 * freedom - 2 * self.loglik
        self.bic = math.log(self.n) * freedom - 2 * self.loglik
        self.deviance = 2 * (fit.loglik_saturated - self.loglik)
        self.null_deviance = 2 * (fit.loglik_saturated - fit.loglik_null)
        self.notes = tuple(self._notes(model))

    def _columns(self) -> dict[str, Any]:
        """A row for each estimated class and term. The odds are of "class" against `reference`."""
        rows, first = list(self._compared), self._first_term
        terms = list(self.terms[first:])
        compared = self.classes[1:] if len(self.classes) == 2 else self.classes[rows]
        columns: dict[str, Any] = {"class": compared.repeat(len(terms)), "term": terms * len(rows)}
        return columns | {name: getattr(self, name)[rows, first:].ravel() for name in COLUMNS}

    def _page(self) -> Page:
        return Page(self._heading(), list(self._tables()), self._footing())

    @property
    def _first_term(self) -> int:
        return int(not self._fit.has_intercept)

    def _heading(self) -> list[str]:
        fit = self._fit
        title = f"Logistic regression by {METHODS[fit.method]}"
        if fit.covariance is not None:
            title += f", with {fit.errors} errors"
            title += f" ({fit.n_clusters:,} clusters)" if fit.n_clusters else ""
        statistics = {
            "log-likelihood": self.loglik,
            "AIC": self.aic,
            "BIC": self.bic,
            "deviance": self.deviance,
            "null deviance": self.null_deviance,
        }
        known = [f"{name} {value:.2f}" for name, value in statistics.items() if value == value]
        return [title, ", ".join([f"n {self.n:,.12g}", *known])]

    def _notes(self, model: Estimates) -> Iterator[str]:
        fit = self._fit
        covariance = f'covariance="{"classical" if fit.counts_rows else "robust"}"'
        if model.n_dropped:
            yield f"Rows that were left out for missing values: {model.n_dropped:,}."
        if model.status == "separated" or fit.limits is not None:
            yield self._separation(model.separating)
        if model.status not in ("converged", "separated"):
            yield f"The fit did not converge ({model.status}), so there are no errors."
        elif fit.limits is not None and np.count_nonzero(fit.limits) >= self.n_params:
            pass  # No option would give errors.
        elif not fit.is_regular:
            yield (
                f"The usual errors and p-values are not valid for a {fit.method} fit. "
                f"For those, fit with {covariance} and no penalty or bounds."
            )
        elif fit.errors is None and fit.method == "firth" and not fit.counts_rows:
            yield "Firth's method has no errors where the weights are not frequencies."
        elif fit.errors is None:
            yield f"For errors, p-values and intervals, fit with {covariance}."
        elif fit.covariance is None:
            yield "There are no errors, because some columns are nearly combinations of others."
        elif fit.n_clusters and fit.n_clusters <= max(FEW_CLUSTERS, self.n_params):
            yield f"With only {fit.n_clusters:,} clusters, these errors may be too small."
        if model.aliased:
            yield f"Not estimated, as combinations of earlier terms: {listed(model.aliased)}."

    def _separation(self, separating: tuple[str, ...]) -> str:
        limits = self._fit.limits
        if limits is None:
            names = listed(separating, SHOWN_TERMS) or "some terms"
            meaning = "The sizes shown for them mean nothing."
        else:
            names = listed([self.terms[j] for j in np.flatnonzero(limits.any(axis=0))], SHOWN_TERMS)
            meaning = "Any finite coefficient is at its limit as these grow."
        firth = ", use firth=True in fastlogit.fit" * self._fit.suits_firth(len(self.classes))
        return (
            f"The classes are separated, so there is no finite estimate or error for {names}. "
            f"{meaning} For finite estimates, add a penalty{firth}, or merge rare levels."
        )

    def _footing(self) -> list[str]:
        hidden = len(self.terms) - self._first_term - SHOWN_TERMS
        return [f"to_frame() has {hidden:,} more terms."] * (hidden > 0) + list(self.notes)

    def _tables(self) -> Iterator[Table]:
        """A caption for each class, and rows of cells under a header."""
        tail = 50 * (1 - self.level)
        columns = {
            "coef": self.coef,
            "std error": self.std_error,
            "z": self.z,
            "p": self.p_value,
            f"[{tail:g}%": self.ci_lower,
            f"{100 - tail:g}%]": self.ci_upper,
            "odds ratio": self.odds_ratio,
        }
        if self._fit.covariance is None:
            columns = {name: columns[name] for name in ("coef", "odds ratio")}
        shown = range(self._first_term, len(self.terms))[:SHOWN_TERMS]
        for k, label in self._compared.items():
            rows = [
                [self.terms[j], *(cell(name, values[k, j]) for name, values in columns.items())]
                for j in shown
            ]
            yield Table(f"Class {label} against {self.reference}", [["", *columns], *rows])


def two_sided(z: np.ndarray) -> np.ndarray:
    """The p-values of normal statistics. SciPy is quicker for many, but slow to import."""
    erfc = (
        import_module("scipy.special").erfc if z.size > 1000 else np.vectorize(math.erfc, [float])
    )
    return erfc(abs(z) / math.sqrt(2))
