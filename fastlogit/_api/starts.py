"""A start in a new fit's layout. Features are matched by name, and classes by label."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._data.arrays import as_numbers
from .._data.messages import listed
from .._data.schema import Schema
from .._results.model import Model
from .options import by_name, has_names


def match_start(
    start: Any, schema: Schema, classes: np.ndarray, n_scores: int
) -> tuple[np.ndarray, np.ndarray]:
    """(coef, intercept)"""
    if isinstance(start, Model):
        coef, intercept = start._working_terms()
        coef = _match_features(coef, start._schema, schema)
        terms = np.column_stack([intercept, coef])
        if _scores_classes(len(coef), start.classes) and _scores_classes(n_scores, classes):
            terms = _match_classes(terms, start.classes, classes)
        start = terms[:, 1:], terms[:, 0]
    if not (isinstance(start, tuple) and len(start) == 2):
        raise TypeError("start must be a Model or a tuple (coef, intercept).")
    given = start[0]
    if has_names(given, schema.names):
        given = by_name("start", given, schema.feature_names(), 0.0)
    coef, intercept = as_numbers(given, "start"), as_numbers(start[1], "start")
    shape = n_scores, len(schema.features)
    if np.atleast_2d(coef).shape != shape:
        raise ValueError(f"start must have coef of shape {shape}, not {coef.shape}.")
    if intercept.size not in (1, n_scores):
        raise ValueError(
            f"start must have one intercept, or one for each row of coef, not {intercept.size}."
        )
    return np.atleast_2d(coef), intercept.ravel()


def _scores_classes(n_scores: int, classes: np.ndarray) -> bool:
    """Whether each score belongs to a class, and is not shared by many."""
    return n_scores > 1 or len(classes) == 2


def _match_features(coef: np.ndarray, old: Schema, new: Schema) -> np.ndarray:
    """A new feature starts at zero."""
    if old.names is None or new.names is None or old == new:
        return coef
    if old.names and new.names and set(old.names).isdisjoint(new.names):
        raise ValueError(f"start has none of X's columns, only {listed(old.names)}.")
    places = {name: place for place, name in enumerate(old.feature_names())}
    return np.pad(coef, ((0, 0), (0, 1)))[:, [places.get(name, -1) for name in new.feature_names()]]


def _match_classes(terms: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """A new class starts at the mean of the others. Other labels altogether go by position."""
    places = {label: place for place, label in enumerate(old.tolist())}
    rows = [places.get(label, -1) for label in new.tolist()]
    if sum(row >= 0 for row in rows) < 2:
        return terms
    terms = np.vstack([np.zeros_like(terms), terms]) if len(old) == 2 else terms
    terms = np.vstack([terms, terms.mean(axis=0)])[rows]
    return terms[1:] - terms[:1] if len(new) == 2 else terms
