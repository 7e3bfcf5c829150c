"""A model's coefficients and their uncertainty, as arrays, text, HTML and a data frame."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from itertools import pairwise
from typing import Any

import numpy as np

from .._data.messages import listed
from .._objective.registry import find_family
from .by_term import SHOWN_TERMS, ByTerm
from .estimates import (
    Estimates,
    against_reference,
    count_parameters,
    normal_quantile,
    reference_of,
)
from .hypotheses import Test, against_null
from .tables import Page, cell

COLUMNS = (
    "coef",
    "std_error",
    "z",
    "p_value",
    "ci_lower",
    "ci_upper",
    "odds_ratio",
    "odds_ratio_lower",
    "odds_ratio_upper",
)
METHODS = {
    "likelihood": "maximum likelihood",
    "firth": "Firth's bias reduction",
    "penalised": "penalised likelihood",
    "bounded": "maximum likelihood within bounds",
}
FEW_CLUSTERS = 30


class Summary(ByTerm):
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
    pseudo_r2 : McFadden's, 1 - loglik / that of the null model
    null_test : the `Test` that all the features' coefficients are zero, or None
    notes : what a reader of the table needs to know
    """

    _figures = COLUMNS

    def __init__(self, model: Estimates, level: float = 0.95) -> None:
        quantile, fit = normal_quantile(level), model._inference
        self._model, self._fit, self.level, self.classes = model, fit, level, model.classes
        self.terms, self.coef = ("intercept", *model.feature_names), against_reference(model)
        self.reference, self._compared = compared_classes(model)
        self._first_term = int(not fit.has_intercept)
        self.std_error = np.full(self.coef.shape, np.nan)
        if fit.covariance is not None:
            variances = np.where(fit.covariance.diagonal() < 0, np.nan, fit.covariance.diagonal())
            self.std_error = np.sqrt(variances).reshape(self.coef.shape)
        if fit.limits is not None:
            self.coef = np.where(fit.limits, np.copysign(np.inf, fit.limits), self.coef)
            self.std_error[fit.limits != 0] = np.nan
        self.std_error[np.isnan(self.coef)] = np.nan
        if len(model.thresholds):
            self._lead_with_thresholds(model.thresholds)
        margin = quantile * self.std_error
        self.ci_lower, self.ci_upper = self.coef - margin, self.coef + margin
        with np.errstate(all="ignore"):
            self.z = self.coef / self.std_error
            self.p_value = two_sided(self.z)
            self.odds_ratio = np.exp(self.coef)
            self.odds_ratio_lower = np.exp(self.ci_lower)
            self.odds_ratio_upper = np.exp(self.ci_upper)

        self.n, self.loglik = fit.n_sampled or fit.total_weight, fit.loglik
        self.n_params = count_parameters(model)
        freedom = self.n_params if fit.is_regular and fit.counts_rows else math.nan
        self.aic = 2 * freedom - 2 * self.loglik
        self.bic = math.log(self.n or math.nan) * freedom - 2 * self.loglik
        self.deviance = 2 * (fit.loglik_saturated - self.loglik)
        self.null_deviance = 2 * (fit.loglik_saturated - fit.loglik_null)
        self.pseudo_r2 = 1 - fit.loglik / fit.loglik_null if fit.loglik_null else math.nan
        self.notes = tuple(self._notes(model))

    def _lead_with_thresholds(self, thresholds: np.ndarray) -> None:
        """In place of the intercept."""
        names = [f"{low}|{high}" for low, high in pairwise(self.classes)]
        errors, limits = self._fit.threshold_errors, self._fit.threshold_limits
        if limits is not None:
            thresholds = np.where(limits, np.copysign(np.inf, limits), thresholds)
        if errors is None:
            errors = np.full(len(names), np.nan)
        self.terms, self._first_term = (*names, *self.terms[1:]), 0
        self.coef = np.append(thresholds, self.coef[0, 1:])[None]
        self.std_error = np.append(errors, self.std_error[0, 1:])[None]
        self.std_error[np.isnan(self.coef)] = np.nan
        self.reference, self._compared = "lower", {0: "higher"}
        self._n_leading = len(names)

    @cached_property
    def null_test(self) -> Test | None:
        return against_null(self._model)

    def _page(self) -> Page:
        columns = {"coef": self.coef}
        if self._fit.covariance is not None:
            columns |= {"std error": self.std_error, "z": self.z, "p": self.p_value, **self._ends()}
        columns[find_family(self._fit.family).ratio_name] = self.odds_ratio
        tables = self._tables(f" against {self.reference}", columns)
        return Page(self._heading(), list(tables), [*self._more(), *self.notes])

    def _heading(self) -> list[str]:
        fit = self._fit
        title = f"{find_family(fit.family).title} regression by {METHODS[fit.method]}"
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
        overall = [f"McFadden's R² {self.pseudo_r2:.4f}"] * (not math.isnan(self.pseudo_r2))
        if (test := self.null_test) is not None:
            found = f"χ² {test.statistic:.2f} on {test.df:,} df, p {cell('p', test.p_value)}"
            overall.append(f"{test.name} against the null model: {found}")
        return [
            title,
            ", ".join([f"n {self.n:,.12g}", *known]),
            *filter(None, [", ".join(overall)]),
        ]

    def _notes(self, model: Estimates) -> Iterator[str]:
        fit = self._fit
        covariance = f'covariance="{"classical" if fit.counts_rows else "robust"}"'
        if n_missing := model.n_dropped - fit.n_uninformative:
            yield f"Rows that were left out for missing values: {n_missing:,}."
        if (schema := model._schema).absorbed:
            sizes = (
                f"{schema.name(j)} ({len(schema.levels[j]):,} levels)" for j in schema.absorbed
            )
            yield f"Absorbed: {', '.join(sizes)}."
        if fit.n_uninformative:
            yield f"Rows left out because their groups predict them: {fit.n_uninformative:,}."
        if model.status == "separated" or fit.limits is not None:
            yield self._separation(model.separating)
        if model.status not in ("converged", "separated"):
            yield f"The fit did not converge ({model.status}), so there are no errors."
        elif fit.limits is not None and np.count_nonzero(fit.limits) >= self.n_params:
            pass  # No option would give errors.
        elif not fit.is_regular:
            yield (
                f"The usual errors and p-values are not valid for a {fit.method} fit. "
                f"For those, fit with {covariance}, no penalty, and no bound that holds a term."
            )
        elif fit.errors is None and fit.method == "firth" and not fit.counts_rows:
            yield "Firth's method has no errors where the weights are not frequencies."
        elif fit.errors is None:
            yield f"For errors, p-values and intervals, fit with {covariance}."
        elif fit.n_clusters == 1:
            yield "There are no errors, because the rows that are not separated lack two clusters."
        elif fit.covariance is None:
            yield "There are no errors, because some columns are nearly combinations of others."
        elif (fit.covariance.diagonal() < 0).any():
            yield "Two-way clustering gave some terms a negative variance, so they have no error."
        elif fit.n_clusters and fit.n_clusters <= max(FEW_CLUSTERS, self.n_params - fit.n_absorbed):
            yield f"With only {fit.n_clusters:,} clusters, these errors may be too small."
        if model.aliased:
            yield f"Not estimated, as combinations of earlier terms: {listed(model.aliased)}."

    def _separation(self, separating: tuple[str, ...]) -> str:
        limits = self._fit.limits
        if limits is None:
            names = listed(separating, SHOWN_TERMS) or "some terms"
            meaning = "The sizes shown for them mean nothing."
        else:
            infinite = np.flatnonzero(np.isinf(self.coef).any(axis=0))
            names = listed([self.terms[j] for j in infinite], SHOWN_TERMS)
            meaning = "Any finite coefficient is at its limit as these grow."
        firth = ", use firth=True in fastlogit.fit" * self._fit.suits_firth(len(self.classes))
        return (
            f"The classes are separated, so there is no finite estimate or error for {names}. "
            f"{meaning} For finite estimates, add a penalty{firth}, or merge rare levels."
        )


def compared_classes(model: Estimates) -> tuple[Any, dict[int, Any]]:
    """(the class that the odds are against, the class of each row of `coef` that is not its)"""
    if len(model.coef) == 1:
        return model.classes[0], {0: model.classes[1]}
    compared = dict(enumerate(model.classes))
    return compared.pop(reference_of(model)), compared


def two_sided(z: np.ndarray) -> np.ndarray:
    """The p-values of normal statistics. SciPy is quicker for many, but slow to import."""
    erfc = (
        import_module("scipy.special").erfc if z.size > 1000 else np.vectorize(math.erfc, [float])
    )
    return erfc(abs(z) / math.sqrt(2))
