"""Average marginal effects, with errors by the delta method, from one read of the rows.

Each kind of variable adds up (effects, classes, 1 + features · scores): each effect on a class's
probability, and then its gradient in the coefficients.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._data.design import Design
from ..._data.inputs import pair_rows
from ..._data.matrices import read_design, refuse_values
from ..._data.memory import require_memory
from ..._data.messages import listed
from ..._data.targets import read_offset, read_weights
from ..._kernels import special
from ..._kernels.pool import map_reduce
from ..by_term import ByTerm
from ..estimates import Estimates, normal_quantile
from ..prediction import NEEDS_OFFSET, read_rows
from ..summary import two_sided
from ..tables import Page
from .rows import complete_rows

CHUNK_ROWS = 1 << 14
LEVELS_AT_ONCE = 16
STEP = 1e-5  # Of a central difference, in proportion. Its error is about the square.


class Chunk(NamedTuple):
    design: Design
    theta: np.ndarray
    scores: np.ndarray  # (rows, scores)
    weights: np.ndarray
    has_gradient: bool
    columns: Any = None  # A formula's raw ones,
    values: Any = None  # and its parts'.

    def total(self, effects: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From (rows, ..., classes) and their weighted slopes in the scores, which add an axis."""
        gradient = np.zeros((0, *slopes.shape[1:]))
        if self.has_gradient:
            gradient = through(self.design, slopes)
        return np.einsum("i,i...->...", self.weights, effects), gradient

    def probabilities(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the classes that have a row of `coef`, and their weighted slopes in the scores."""
        p = (
            special.sigmoid(scores)
            if scores.shape[-1] == 1
            else special.softmax(scores.reshape(-1, scores.shape[-1])).reshape(scores.shape)
        )
        weighted = p * self.weights.reshape(-1, *[1] * (p.ndim - 1))
        return p, weighted[..., None] * (np.eye(p.shape[-1]) - p[..., None, :])

    def along(self, changes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(effects, their weighted slopes, those of p), as the scores change at these rates.

        The effect is e = p (u - p·u), and ∂eₖ/∂zₘ = (δₖₘ - pₘ) eₖ - pₖ eₘ.
        """
        p, jacobian = self.probabilities(self.scores)
        effects = p * (changes - (p * changes).sum(axis=1, keepdims=True))
        weighted = effects * self.weights[:, None]
        slopes = (np.eye(p.shape[1]) - p[:, None]) * weighted[:, :, None]
        return effects, slopes - p[:, :, None] * weighted[:, None], jacobian


def through(design: Design, slopes: np.ndarray) -> np.ndarray:
    """Σ x · slopes, with the features as the first axis."""
    total = design.apply_transposed(slopes.reshape(len(slopes), -1), 1)
    return total.reshape(-1, *slopes.shape[1:])


def packed(effects: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """From (..., classes) and (features, ..., classes, scores)."""
    return np.concatenate(
        [effects[..., None], np.moveaxis(gradient, 0, -2).reshape(*effects.shape, -1)], -1
    )


class Variable:
    terms: list[str]
    own: list[Any]  # For each term, the features that it moves.

    def read(self, chunk: Chunk) -> np.ndarray:
        raise NotImplementedError

    def finish(self, total: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return total


class Numbers(Variable):
    """Columns that enter as they are. All their effects combine those of one class's score."""

    def __init__(self, features: Sequence[int], terms: list[str]) -> None:
        self.own, self.terms = [[each] for each in features], terms

    def read(self, chunk: Chunk) -> np.ndarray:
        rates = np.eye(chunk.theta.shape[1])
        return np.array([packed(*chunk.total(*chunk.along(each)[:2])) for each in rates])

    def finish(self, total: np.ndarray, theta: np.ndarray) -> np.ndarray:
        features, n_scores = np.ravel(self.own), theta.shape[1]
        found = np.einsum("jl,lk...->jk...", theta[features], total)
        for line, feature in zip(found, features if total.shape[2] > 1 else (), strict=False):
            line[:, 1 + feature * n_scores :][:, :n_scores] += total[..., 0].T
        return found


class Changes(Variable):
    """Each setting's mean probabilities, less those of the `base` one."""

    base: int

    def finish(self, total: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return np.delete(total - total[self.base], self.base, axis=0)


class Levels(Changes):
    """A categorical or boolean column that enters as it is. Its first setting may be all zeros."""

    def __init__(self, features: np.ndarray, terms: list[str], base: int | None) -> None:
        self.features, self.terms, self.base = features, terms, base or 0
        self.settings = features if base is not None else np.append(-1, features)
        others = np.delete(self.settings, self.base)
        self.own = [[each] if base is None else [each, features[base]] for each in others]

    def read(self, chunk: Chunk) -> np.ndarray:
        without = np.zeros(chunk.theta.shape)
        without[self.features] = chunk.theta[self.features]
        rest, parts = chunk.scores - chunk.design.apply(without, threads=1)[0], []
        for some in np.array_split(self.settings, -(-len(self.settings) // LEVELS_AT_ONCE)):
            shifts = chunk.theta[some] * (some >= 0)[:, None]
            effects, gradient = chunk.total(*chunk.probabilities(rest[:, None] + shifts))
            if chunk.has_gradient:
                gradient[self.features], places = 0, np.flatnonzero(some >= 0)
                gradient[some[places], places] = gradient[0, places]
            parts.append(packed(effects, gradient))
        return np.concatenate(parts)


class Through:
    """A formula's interactions that one raw column enters, as they would be at other values."""

    def __init__(self, model: Estimates, name: str) -> None:
        schema, self.name = model._schema, name
        self.formula = formula = schema.formula
        self.parts = [
            i for i, part in enumerate(formula.parts) if name in part.reads(formula.variables)
        ]
        indices = [
            i
            for i, interaction in enumerate(formula.interactions)
            if {*interaction.parts} & {*self.parts}
        ]
        self.interactions = [formula.interactions[i] for i in indices]
        self.features = 1 + np.flatnonzero(
            np.isin(np.take(formula.layout[1], schema.sources), indices)
        )

    def design(self, chunk: Chunk, column: Any = None, is_slope: bool = False) -> Design:
        formula, values = self.formula, chunk.values
        if column is not None:
            parts = [i for i in self.parts if not (is_slope and formula.parts[i].levels)]
            interpreter = formula.interpreter(chunk.columns.but(self.name, column), is_slope)
            values = values | formula.values(interpreter, parts=parts)
        return formula.design(values, len(chunk.scores), interactions=self.interactions)

    def scores(self, chunk: Chunk, design: Design) -> np.ndarray:
        return design.apply(np.pad(chunk.theta[self.features], ((1, 0), (0, 0))), threads=1)[0]


class FormulaLevels(Changes):
    def __init__(self, way: Through, levels: Sequence[Any], base: int, terms: list[str]) -> None:
        self.way, self.levels, self.base, self.terms = way, levels, base, terms
        self.own = [way.features] * len(terms)

    def read(self, chunk: Chunk) -> np.ndarray:
        from ..._data.series import Factor

        way, n, parts = self.way, len(chunk.scores), []
        rest = chunk.scores - way.scores(chunk, way.design(chunk))
        for level in self.levels:
            is_flag = way.formula.variables[way.name] is None
            column = np.full(n, level) if is_flag else Factor(np.full(n, -(level is None)), [level])
            design = way.design(chunk, column)
            p, slopes = chunk.probabilities(rest + way.scores(chunk, design))
            effects, gradient = chunk.total(p, slopes)
            if chunk.has_gradient:
                gradient[way.features] = through(design, slopes)[1:]
            parts.append(packed(effects, gradient))
        return np.array(parts)


class FormulaNumber(Variable):
    def __init__(self, way: Through) -> None:
        self.way, self.terms, self.own = way, [way.name], [way.features]

    def read(self, chunk: Chunk) -> np.ndarray:
        way, x = self.way, chunk.columns.operand(self.way.name)
        # A step stays on x's side of zero, and small beside the spread of a column far from zero.
        spread = x.std() or abs(x).max() or 1
        step = STEP * np.where(x == 0, spread, abs(x).clip(1e-3 * spread * STEP, spread))
        above, below = (way.design(chunk, x + each, True) for each in (step, -step))
        widths = ((x + step) - (x - step))[:, None]
        *found, jacobian = chunk.along(
            (way.scores(chunk, above) - way.scores(chunk, below)) / widths
        )
        effects, gradient = chunk.total(*found)
        if chunk.has_gradient:
            jacobian /= widths[..., None]
            gradient[way.features] += (through(above, jacobian) - through(below, jacobian))[1:]
        return packed(effects, gradient)[None]


def _variables(model: Estimates) -> tuple[list[Variable], list[str]]:
    """And all their terms, in the order of the columns."""
    schema, formula = model._schema, model._schema.formula
    found: list[Variable] = []
    numbers: dict[int, str] = {}
    order: list[str] = []
    for name, column in _raw_columns(model):
        levels = schema.levels.get(column) if formula is None else formula.variables[name]
        is_flag = not levels and (
            column in schema.flags if formula is None else name in formula.flags
        )
        base = schema.baselines.get(column, 0)
        if column is None and levels:
            base = next((own.base for own in formula.parts if own.column == name), 0)
        terms = [f"{name}[{'<missing>' if own is None else own}]" for own in levels or ()]
        terms = terms[:base] + terms[base + 1 :] if levels else [name]
        order += terms
        if column is None:
            way = Through(model, name)
            found.append(
                FormulaLevels(way, levels or (0.0, 1.0), base, terms)
                if levels or is_flag
                else FormulaNumber(way)
            )
        elif levels:
            found.append(
                Levels(1 + schema.first_level[column] + np.arange(len(levels)), terms, base)
            )
        else:
            feature = 1 + column - sum(other < column for other in schema.levels)
            if is_flag:
                found.append(Levels(np.array([feature]), terms, None))
            else:
                numbers[feature] = name
    return found + [Numbers(list(numbers), list(numbers.values()))] * bool(numbers), order


def _raw_columns(model: Estimates) -> Iterator[tuple[str, Any]]:
    """Each one's name, and its column in the schema if it enters only as that."""
    schema, formula = model._schema, model._schema.formula
    if formula is None:
        yield from (
            (schema.name(j), j) for j in range(schema.n_columns) if j not in schema.absorbed
        )
        return
    for name in formula.variables:
        way = Through(model, name)
        columns = set(schema.sources[way.features - 1].tolist())
        first = way.interactions[0]
        part = formula.parts[first.parts[0]]
        is_plain = len(way.interactions) == len(first.parts) == 1 and part.code is None
        if not columns & {*schema.absorbed}:
            yield (
                name,
                columns.pop()
                if is_plain and (part.levels is None or formula.is_coded(first))
                else None,
            )


class MarginalEffects(ByTerm):
    """Arrays of shape (rows of the model's `coef`, terms). They are on the probability's scale.

    Attributes
    ----------
    terms : the numeric columns, and the levels other than each baseline
    effect : the mean derivative, or for a level or a boolean the mean change from its baseline
    std_error, z, p_value, ci_lower, ci_upper : by the delta method. NaN without a covariance.
    """

    _figures = "effect", "std_error", "z", "p_value", "ci_lower", "ci_upper"

    def __init__(self, model: Estimates, X: Any, weights: Any, offset: Any, level: float) -> None:
        quantile, fit, schema = normal_quantile(level), model._inference, model._schema
        covariance = None if schema.absorbed else fit.covariance
        variables, order = _variables(model)
        theta, n_scores = schema.to_theta(*model._working_terms()), len(model.coef)
        require_memory(
            48.0 * len(order) * n_scores * (theta.size if covariance is not None else 1),
            f"The errors of {len(order):,} marginal effects",
            "Fit without a covariance for the effects alone.",
        )
        totals = _read(
            model,
            X,
            weights=weights,
            offset=offset,
            variables=variables,
            theta=theta,
            has_gradient=covariance is not None,
        )
        size = 1 + theta.size * (covariance is not None)
        found = np.concatenate(
            [
                np.zeros((0, n_scores, size)),
                *(own.finish(total, theta) for own, total in zip(variables, totals, strict=True)),
            ]
        )
        self.effect, self.std_error = (
            found[..., 0].T.copy(),
            np.full((n_scores, len(found)), np.nan),
        )
        features = np.append(0, 1 + schema.features)
        if covariance is not None:
            by_class = found[..., 1:].reshape(len(found), n_scores, *theta.shape)[:, :, features]
            gradient = by_class.swapaxes(2, 3).reshape(len(found), n_scores, -1)
            variances = np.einsum("jka,jka->kj", gradient @ np.nan_to_num(covariance), gradient)
            self.std_error = np.sqrt(np.where(variances < 0, np.nan, variances))
        is_unknown, is_infinite = np.zeros((2, len(theta)), bool)
        is_unknown[features[1:]] = np.isin(model.feature_names, model.aliased) | np.isnan(
            model.coef[0]
        )
        is_infinite[features] = fit.limits is not None and fit.limits.any(axis=0)
        for j, own in enumerate(each for variable in variables for each in variable.own):
            if is_unknown[own].any():
                self.effect[:, j] = np.nan
            if (is_unknown[own] | is_infinite[own]).any():
                self.std_error[:, j] = np.nan
        places = {term: j for j, term in enumerate(each for own in variables for each in own.terms)}
        chosen = [places[term] for term in order]
        self.terms, self.level = tuple(order), level
        self.effect, self.std_error = self.effect[:, chosen], self.std_error[:, chosen]
        with np.errstate(all="ignore"):
            self.z = self.effect / self.std_error
        self.p_value = two_sided(self.z)
        self.ci_lower, self.ci_upper = (
            self.effect + s * quantile * self.std_error for s in (-1, 1)
        )
        self._compared = dict(enumerate(model.classes[-n_scores:]))
        self.notes = tuple(self._notes(model))

    def _notes(self, model: Estimates) -> Iterator[str]:
        if model._schema.absorbed:
            yield "There are no errors, because those of the absorbed effects are not computed."
        elif model._inference.covariance is None:
            yield "There are no errors, because the model has no covariance. Its summary says why."
        elif lost := [
            t for t, own in zip(self.terms, self.std_error[0], strict=True) if math.isnan(own)
        ]:
            yield f"These rest on a coefficient that is aliased or infinite: {listed(lost)}."
        if steps := [t for t, own in zip(self.terms, self.std_error[0], strict=True) if own == 0]:
            yield f"These enter only through steps, which have no slope: {listed(steps)}."

    def _page(self) -> Page:
        columns = {"effect": self.effect}
        if np.isfinite(self.std_error).any():
            columns |= {"std error": self.std_error, "z": self.z, "p": self.p_value, **self._ends()}
        heading = ["Average marginal effects on the probability"]
        return Page(heading, list(self._tables("", columns)), [*self._more(), *self.notes])


def _read(
    model: Estimates,
    X: Any,
    weights: Any,
    offset: Any,
    variables: list[Variable],
    theta: np.ndarray,
    has_gradient: bool,
) -> list[np.ndarray]:
    """Each variable's means."""
    schema, formula = model._schema, model._schema.formula
    if offset is None and model._inference.has_offset:
        raise ValueError(NEEDS_OFFSET)
    per_row, named = pair_rows(X, {"weights": weights, "offset": offset})
    X, per_row, _ = complete_rows(model, X, per_row)
    if formula is None:
        whole = (
            read_rows(schema, X, {}, "error")[0]
            if not named
            else read_design(X, schema, "error", named)[0]
        )
    else:
        whole = formula.columns(X)
    n, n_scores = whole.n_rows, theta.shape[1]
    weights, offset = (
        read_weights(per_row["weights"], n),
        read_offset(per_row["offset"], n, n_scores),
    )
    weights = np.broadcast_to(1.0, n) if weights is None else weights
    if not (total := weights.sum()):
        raise ValueError("X has no rows with any weight to average over.")

    def read_chunk(rows: slice) -> list[np.ndarray]:
        design: Any = whole.take(rows)
        columns: Any = None
        values: Any = None
        if formula is not None:
            columns = design
            values = formula.values(formula.interpreter(columns))
            design = formula.design(values, columns.n_rows)
        scores, is_finite = design.apply(
            theta, offset=None if offset is None else offset[rows], threads=1
        )
        if not is_finite:
            refuse_values(design, schema)
        chunk = Chunk(
            design,
            theta=theta,
            scores=scores,
            weights=weights[rows] / total,
            has_gradient=has_gradient,
            columns=columns,
            values=values,
        )
        return [own.read(chunk) for own in variables]

    def add(first: list[np.ndarray], second: list[np.ndarray]) -> list[np.ndarray]:
        return [a + b for a, b in zip(first, second, strict=True)]

    size = max(CHUNK_ROWS // n_scores**2, 256)
    chunks = [slice(first, first + size) for first in range(0, n, size)]
    try:
        return map_reduce(read_chunk, chunks, model._threads, add)
    except ValueError as error:
        if len(chunks) > 1 and " row " in str(error):
            error.add_note(f"Rows are counted within parts of {size:,}.")
        raise
