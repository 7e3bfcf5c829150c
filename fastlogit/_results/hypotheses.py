"""Joint Wald tests, and likelihood-ratio tests."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.arrays import as_numbers
from .._data.messages import listed, warn
from .estimates import (
    Estimates,
    against_reference,
    count_parameters,
    require_covariance,
    require_likelihood,
)
from .tables import Page, Report, Table, cell

REDUNDANT = 1e-10  # The eigenvalue of a correlation matrix that is rounding.


@dataclass(frozen=True, repr=False)
class Test(Report):
    """Under its hypothesis, `statistic` is χ² on `df` degrees of freedom."""

    __test__ = False

    statistic: float
    df: int
    name: str
    notes: tuple[str, ...] = ()

    @property
    def p_value(self) -> float:
        from scipy.special import chdtrc

        return float(chdtrc(self.df, self.statistic))

    def _columns(self) -> dict[str, list[Any]]:
        return {name: [getattr(self, name)] for name in ("statistic", "df", "p_value")}

    def _page(self) -> Page:
        row = [self.name, cell("", self.statistic), f"{self.df:,}", cell("p", self.p_value)]
        return Page([], [Table("", [["", "χ²", "df", "p"], row])], self.notes)


def find_terms(model: Estimates, names: Any) -> list[int]:
    """The places in "intercept" and the features that these names cover.

    A name is a feature's, a column's, or that of a formula's term.
    """
    schema, places = model._schema, {"intercept": [0]}
    sources = schema.sources[schema.features].tolist()
    groups = [[*map(schema.name, sources)], model.feature_names]
    if (formula := schema.formula) is not None:
        interactions = [formula.interactions[formula.layout[1][column]] for column in sources]
        alone = (
            formula.parts[b.parts[0]].column if len(b.parts) == 1 else None for b in interactions
        )
        groups = [[*alone], *groups, [interaction.term for interaction in interactions]]
    for group in groups:
        own: dict[str, list[int]] = {}
        for place, name in enumerate(group, 1):
            own.setdefault(_spelling(name), []).append(place)
        places |= own
    found = []
    for name in [names] if isinstance(names, str) else names:
        if _spelling(name) not in places or name is None:
            known = listed(list(dict.fromkeys(groups[-1] if formula else groups[0])))
            raise ValueError(f"The model has no term {name!r}, only {known}.")
        found += places[name if name == "intercept" else _spelling(name)]
    return list(dict.fromkeys(found))


def _spelling(name: Any) -> Any:
    return ":".join(sorted(name.split(":"))).replace(", ", ",") if isinstance(name, str) else name


def wald_test(model: Estimates, terms: Any, value: Any = 0.0) -> Test:
    covariance, estimates = require_covariance(model, "test"), against_reference(model)
    is_unknown = np.isnan(covariance.diagonal())
    is_infinite = np.isnan(estimates) | (
        model._inference.limits is not None and model._inference.limits != 0
    )
    if isinstance(terms, str) or all(isinstance(each, str) for each in terms):
        is_tested = np.zeros(estimates.shape, bool)
        is_tested[:, find_terms(model, terms)] = True
        name = terms if isinstance(terms, str) else listed(list(terms), 4)
        is_used = is_tested.ravel() & (~is_unknown | is_infinite.ravel())
        contrasts = None
    else:
        contrasts = _read_contrasts(terms, estimates.shape)
        name, is_used = "contrasts", contrasts.any(axis=0)
    if (is_lost := is_used & is_infinite.ravel()).any():
        lost = ("intercept", *model.feature_names)[is_lost.argmax() % estimates.shape[1]]
        raise ValueError(
            f"{lost} has no finite estimate, so Wald's test is not defined. Test it with "
            "fastlogit.compare, against a model without it."
        )
    spread = np.nan_to_num(covariance[np.ix_(is_used, is_used)])
    found = estimates.ravel()[is_used]
    if contrasts is not None:
        is_aliased = np.isin(("intercept", *model.feature_names), model.aliased)
        if (is_used.reshape(estimates.shape) & is_aliased).any():
            raise ValueError(f"The contrasts involve one of the aliased {listed(model.aliased)}.")
        contrasts = contrasts[:, is_used]
        found, spread = contrasts @ found, contrasts @ spread @ contrasts.T
    if (target := as_numbers(value, "value")).shape not in ((), found.shape):
        raise ValueError(
            f"value must be a number, or have one for each of {len(found)} hypotheses."
        )
    df = len(found) if contrasts is None else _rank(contrasts[:, ~is_unknown[is_used]])
    if not df:
        raise ValueError(f"There is nothing to test: the model does not estimate {name}.")
    return Test(_quadratic_form(found - target, spread, df), df, f"Wald test of {name}")


def _read_contrasts(terms: Any, shape: tuple[int, ...]) -> np.ndarray:
    contrasts, (rows, size) = np.atleast_2d(as_numbers(terms, "terms")).astype(float), shape
    if contrasts.shape[1:] == (rows * (size - 1),):
        contrasts = np.insert(contrasts, np.arange(rows) * (size - 1), 0, axis=1)
    if contrasts.shape[1:] != (rows * size,) or not np.isfinite(contrasts).all():
        raise ValueError(
            f"terms must be names, or finite contrasts with {rows * size} columns: those of "
            f"model.covariance. Its shape is {contrasts.shape}."
        )
    return contrasts


def _rank(contrasts: np.ndarray) -> int:
    for axis in (0, 1):
        contrasts = contrasts / np.maximum(
            abs(contrasts).max(axis, keepdims=True, initial=0), 1e-300
        )
    return int(np.linalg.matrix_rank(contrasts)) if contrasts.size else 0


def _quadratic_form(vector: np.ndarray, covariance: np.ndarray, rank: int) -> float:
    errors = np.sqrt(abs(covariance.diagonal()))
    errors[errors == 0] = 1
    values, vectors = np.linalg.eigh(covariance / np.outer(errors, errors))
    if not values[-rank] > REDUNDANT * values[-1] / len(values):
        raise ValueError(
            f"The covariance of these {rank} hypotheses is singular, as it is with too few "
            "clusters or nearly equal columns. Test fewer at once."
        )
    return float(((vector / errors @ vectors[:, -rank:]) ** 2 / values[-rank:]).sum())


def against_null(model: Estimates) -> Test | None:
    """Of all the features: by the likelihood ratio where that is valid, and else by Wald's test."""
    fit, df = model._inference, count_parameters(model)
    n_intercepts = (len(model.classes) - 1) * fit.has_intercept
    df -= n_intercepts + len(model.thresholds) + bool(fit.n_absorbed)
    is_classical = (
        fit.method == "likelihood" and fit.counts_rows and fit.errors in (None, "classical")
    )
    if (
        is_classical
        and df
        and model.status in ("converged", "separated")
        and not math.isnan(fit.loglik_null)
    ):
        return Test(max(2 * (fit.loglik - fit.loglik_null), 0), df, "likelihood ratio")
    try:
        found = wald_test(model, model.feature_names)
    except ValueError:
        return None
    return Test(found.statistic, found.df, "Wald test")


def compare(smaller: Any, larger: Any) -> Test:
    """The likelihood-ratio test of a model against a larger one that it is a special case of.

    Both must be fits to the same rows, in the same order, by maximum likelihood.
    """
    for model in (smaller, larger):
        if not hasattr(model, "_inference"):
            raise TypeError(f"compare takes two models, not a {type(model).__name__}.")
        require_trust_in_likelihood(model, "compare")
        if model._inference.method == "firth":
            raise ValueError(
                "Two fits by Firth's method have different penalties, and cannot be compared. "
                "The larger one's `profile` has the penalised test of each term."
            )
    first, second = smaller._inference, larger._inference
    marks = {first.rows_mark, second.rows_mark} - {None}
    pairs = [
        (getattr(first, name), getattr(second, name))
        for name in ("total_weight", "loglik_saturated")
    ]
    if first.has_intercept == second.has_intercept:
        pairs.append((first.loglik_null, second.loglik_null))
    if (
        len(marks) > 1
        or first.family != second.family
        or {*smaller.classes.tolist()} != {*larger.classes.tolist()}
        or any(abs(a - b) > 1e-10 * abs(a) + 1e-10 for a, b in pairs)
    ):
        raise ValueError(
            "These models were fitted to different rows, outcomes or weights, or in another "
            f"order. They have {first.total_weight:,.12g} and {second.total_weight:,.12g} rows. "
            "If missing values or absorbed levels dropped some, drop the same from both."
        )
    df, gain = count_parameters(larger) - count_parameters(smaller), second.loglik - first.loglik
    if df <= 0 or gain < -np.nan_to_num(larger.gap) - 1e-9 * abs(first.loglik):
        raise ValueError(
            "The first model must be a special case of the second, but it has "
            f"{'no fewer coefficients' if df <= 0 else 'a higher likelihood'}."
        )
    notes: tuple[str, ...] = ()
    shared = set(larger.feature_names)
    if others := [name for name in smaller.feature_names if name not in shared]:
        notes = (f"This holds only if the larger model can express {listed(others)}.",)
    return Test(max(2 * gain, 0), df, "Likelihood-ratio test", notes)


def require_trust_in_likelihood(model: Estimates, what: str) -> None:
    require_likelihood(model, what)
    instead = "Wald's tests and intervals, from `test` and `summary`, allow for that."
    if not model._inference.counts_rows:
        raise ValueError(f"{what} is not valid where the weights are not frequencies. {instead}")
    if (errors := model._inference.errors) not in (None, "classical"):
        warn(f"{what} takes the likelihood as right, and ignores the {errors} errors. {instead}")
