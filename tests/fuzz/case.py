"""A case: its data, its options and its entry point, and the problems that those pose."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .errors import Sandwich
from .problem import pose, pose_absorbed, pose_conditional, pose_ordinal

TABLES, SPARSE = ("pandas", "polars"), ("CSR", "CSC")
PATH_OPTIONS = ("l1_ratio", "strengths", "penalty_factors")


class Candidates(NamedTuple):
    values: np.ndarray  # (rows, candidates) float64, exactly as they are stored. NaN is missing.
    storage: str


@dataclass
class Case:
    seed: int
    index: int
    model: str  # "logit", "ordinal", "conditional", "absorbed", "firth" or "scan"
    entry: str
    storage: str
    numeric: object  # The numeric columns, as a float64 array or CSR, exactly as they are stored.
    categories: list[np.ndarray]  # The codes of a table's other columns, which come last.
    response: str  # "labels", "proportions" or "counts"
    counts: np.ndarray  # (label vectors, rows, classes)
    weights: np.ndarray | None  # (rows,), or (models, rows)
    offset: np.ndarray | None
    groups: np.ndarray | None  # Each row's model, where the models differ in their rows.
    options: dict  # Those of `fit`, `fit_path` or `scan`.
    start: str | None  # "good" or "bad"
    remarks: list[str]  # How it is unkind.
    strata: np.ndarray | None = None  # Each row's group, in a conditional fit.
    factors: list[np.ndarray] = field(default_factory=list)  # The codes of absorbed columns.
    clusters: np.ndarray | None = None
    candidates: Candidates | None = None
    has_formula: bool = False
    is_sampled: bool = False  # Whether the weights are given as `sampling_weights`.

    def __str__(self):
        words = [
            self.label,
            self.entry,
            f"{self.storage} {self.n}x{self.n_columns}",
            f"{self.n_classes} classes as {self.response}",
            *(f"{name}={_brief(value)}" for name, value in self.options.items()),
        ]
        extras = {"weights": self.weights, "offset": self.offset, "clusters": self.clusters}
        words += [name for name, values in extras.items() if values is not None]
        if self.has_formula:
            words.append("formula")
        if self.is_sampled:
            words.append("sampled")
        if self.start:
            words.append(f"{self.start} start")
        return f"{self.index}: {', '.join(words + self.remarks)}"

    @property
    def n(self):
        return self.counts.shape[1]

    @property
    def n_classes(self):
        return self.counts.shape[2]

    @property
    def n_columns(self):
        return self.numeric.shape[1] + len(self.categories)

    @property
    def label(self):
        """The model, as the counts of a run name it."""
        if self.model == "logit":
            return "binary" if self.n_classes == 2 else "multinomial"
        return self.model

    @property
    def is_path(self):
        return self.entry in ("path", "cv")

    @property
    def is_many(self):
        return self.entry.startswith("many")

    @property
    def is_cut_short(self):
        return "max_iter" in self.options

    @property
    def has_frequencies(self):
        return self.weights is None or not (self.is_sampled or np.any(self.weights % 1))

    @property
    def sandwich(self):
        """None for classical errors."""
        if self.options["covariance"] == "classical":
            return None
        return Sandwich(not self.has_frequencies, self.clusters)

    def take(self, rows):
        """The case with these rows."""

        def some(values):
            return None if values is None else values[rows]

        return replace(
            self,
            numeric=self.numeric[rows],
            categories=[codes[rows] for codes in self.categories],
            counts=self.counts[:, rows],
            weights=None if self.weights is None else self.weights[..., rows],
            offset=some(self.offset),
            groups=some(self.groups),
            strata=some(self.strata),
            factors=[codes[rows] for codes in self.factors],
            clusters=some(self.clusters),
        )

    def members(self, strengths=None):
        """For each model that the entry point returns, the case of one fit that should equal it."""
        if self.is_path:
            return [self._at_strength(strength) for strength in strengths]
        if not self.is_many:
            return [self]
        one = replace(self, entry="fit", groups=None)
        if self.groups is not None:
            return [one.take(np.flatnonzero(self.groups == g)) for g in np.unique(self.groups)]
        if self.entry == "many weights":
            return [replace(one, weights=weights) for weights in self.weights]
        return [replace(one, counts=counts[None]) for counts in self.counts]

    def _at_strength(self, strength):
        options = {name: own for name, own in self.options.items() if name not in PATH_OPTIONS}
        sizes, ratio = strength * self.options.get("penalty_factors", 1), self.options["l1_ratio"]
        options |= {"l1": sizes * ratio, "l2": sizes * (1 - ratio)}
        return replace(self, entry="fit", options=options)

    def problem(self, whole=None):
        """What a case of one fit should solve. The members of a `whole` share its levels."""
        counts = self.counts[0] * or_ones(self.weights, self.n)[:, None]
        X, names, options = self.features(whole)
        options |= {"names": names, "offset": self.offset, "tol": self.options.get("tol")}
        if self.model == "ordinal":
            return pose_ordinal(X, counts, **options)
        if self.model == "conditional":
            return pose_conditional(X, counts, self.strata, **options)
        if self.model == "absorbed":
            return pose_absorbed(X, counts, self.factors, **options)
        options["intercept"] = self.options.get("intercept", True)
        problem = pose(X, counts, reference=self.options.get("reference"), **options)
        return replace(problem, model=self.model)

    def features(self, whole=None):
        """(their matrix, their names, the penalty's options for each of them in its own units)"""
        options, p = self.options, self.numeric.shape[1]
        units = np.ones(self.n_columns)
        if options.get("standardize"):
            weights = self.counts[0].sum(axis=1) * or_ones(self.weights, self.n)
            units[:p] = _deviations(self.numeric, weights)
        l1, l2 = options.get("l1", 0) * units, options.get("l2", 0) * units**2

        blocks, names, sources = [self.numeric], [f"x{j}" for j in range(p)], list(range(p))
        has_constant, is_unpenalised = options.get("intercept", True), l1 + l2 == 0
        for j, codes in enumerate(self.categories, p):
            levels = np.unique((whole or self).categories[j - p])
            if is_unpenalised[j] and has_constant:
                levels = levels[1:]
            has_constant |= is_unpenalised[j]
            blocks.append(codes[:, None] == levels)
            names += [f"x{j}[{level_name(level)}]" for level in levels]
            sources += [j] * len(levels)

        penalty = {"l1": l1[sources], "l2": l2[sources]}
        if "bounds" in options:
            sides = options["bounds"]
            penalty["bounds"] = tuple(side[sources] if np.ndim(side) else side for side in sides)
        if "l1_groups" in options:
            is_named = isinstance(options["l1_groups"], str)
            labels = np.arange(self.n_columns) if is_named else options["l1_groups"]
            penalty["l1_groups"] = labels[sources]
        return np.hstack(blocks) if self.categories else self.numeric, names, penalty


def level_name(code):
    return f"L{code:03}"


def or_ones(weights, n):
    return np.ones(n) if weights is None else weights


def as_dense(X):
    return X.toarray() if sparse.issparse(X) else X


def _deviations(X, weights):
    X, kept = as_dense(X), weights > 0
    centred = X - np.average(X, axis=0, weights=weights)
    deviations = np.sqrt(np.average(centred**2, axis=0, weights=weights))
    return np.where(np.ptp(X[kept], axis=0) > 0, deviations, 1)


def _brief(value):
    if isinstance(value, tuple):
        return f"({', '.join(map(_brief, value))})"
    if isinstance(value, np.ndarray):
        return f"[{value.min():.2g}..{value.max():.2g}]"
    return f"{value:.2g}" if isinstance(value, float) else str(value)
