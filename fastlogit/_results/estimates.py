"""What summaries and tests read of a model."""

from __future__ import annotations

from statistics import NormalDist
from typing import Protocol

import numpy as np

from .._data.schema import Schema
from .record import Inference


class Estimates(Protocol):
    coef: np.ndarray
    intercept: np.ndarray
    thresholds: np.ndarray
    classes: np.ndarray
    status: str
    aliased: tuple[str, ...]
    separating: tuple[str, ...]
    n_dropped: int
    _inference: Inference
    _schema: Schema
    _threads: int | None

    @property
    def feature_names(self) -> tuple[str, ...]: ...

    def _working_terms(self) -> tuple[np.ndarray, np.ndarray]: ...


def normal_quantile(level: float) -> float:
    """The standard errors on each side of an interval with this confidence."""
    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    return -NormalDist().inv_cdf((1 - level) / 2)


def reference_of(model: Estimates) -> int:
    """Of more than two classes."""
    return len(model.coef) - 1 if model._inference.reference is None else model._inference.reference


def against_reference(model: Estimates) -> np.ndarray:
    """(rows of coef, terms), the intercept first, as `covariance` has them."""
    terms = np.column_stack([model.intercept, model.coef])
    return terms if len(terms) == 1 else terms - terms[reference_of(model)]


def count_parameters(model: Estimates) -> int:
    fit = model._inference
    n_terms = fit.has_intercept + model.coef.shape[1] - len(model.aliased)
    return max(len(model.coef) - 1, 1) * n_terms + count_baseline(model)


def count_baseline(model: Estimates) -> int:
    """The parameters that stand in for an intercept: thresholds, or absorbed effects."""
    # A level that one of many models lacks gives an infinite threshold, or two equal ones.
    estimated = np.unique(model.thresholds[~np.isinf(model.thresholds)], equal_nan=False)
    return len(estimated) + model._inference.n_absorbed


def require_likelihood(model: Estimates, what: str) -> None:
    if model.status not in ("converged", "separated"):
        raise ValueError(f"{what} needs a fit that converged, and this one is {model.status!r}.")
    if not model._inference.is_regular:
        raise ValueError(
            f"{what} is not valid for a {model._inference.method} fit. Fit without a penalty, and "
            "without bounds that hold a coefficient."
        )


def require_covariance(model: Estimates, what: str) -> np.ndarray:
    require_likelihood(model, what)
    fit = model._inference
    if fit.errors is None:
        kind = "classical" if fit.counts_rows else "robust"
        raise ValueError(f'{what} needs a covariance. Fit with covariance="{kind}".')
    if fit.covariance is None:
        raise ValueError(
            f"{what} needs a covariance, and the model's summary says why it has none."
        )
    return fit.covariance


def require_logit(model: Estimates, what: str) -> None:
    if (family := model._inference.family) != "logit":
        raise NotImplementedError(
            f"{what} is for binary and multinomial models, and this one is {family}."
        )


def require_no_effects(model: Estimates, what: str) -> None:
    if model._schema.absorbed:
        raise ValueError(
            f"{what} would need the errors of the absorbed effects, which are not computed. "
            "Fit with those columns as categorical ones."
        )
