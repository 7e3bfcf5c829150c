"""The standard errors that a summary should show, for any loss."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from .diagnosis import Undecided, centred, free_classes
from .optimum import times_columns

WORST_CONDITION = 1e5  # Of the information's root. Its square leaves float64 six digits.
FIXED, FREE = 1e-10, 1e-6  # A term's share of the undetermined directions is under or over these.
FAR_CENTRE = 1e3  # In usual sizes. Beyond it, that share of an intercept is lost in rounding.


class Sandwich(NamedTuple):
    """What the independent observations are."""

    is_by_row: bool = False  # Rows, and not the copies that their weights count.
    clusters: np.ndarray | None = None  # A code for each row of the data.


class Errors(NamedTuple):
    """Each is shaped as a summary's `coef`."""

    classical: np.ndarray
    wanted: np.ndarray  # Classical or robust.
    is_finite: np.ndarray  # The terms that surely have a finite estimate,
    is_infinite: np.ndarray  # and those that surely have none.


def standard_errors(point, freedom, sandwich=None):
    """At a point of the limit problem."""
    problem = point.problem
    is_estimated = (problem.lower < problem.upper).any(axis=1)
    is_estimated[list(problem.held)] = False
    rows, classes = np.flatnonzero(is_estimated), free_classes(problem)
    columns, centres = centred(problem, rows)
    terms = _terms(problem)[:, rows]
    if problem.has_intercept:
        terms = terms - terms[:, [0]] * centres
    is_finite, is_infinite = _finiteness(terms, len(classes), freedom, columns, centres)

    places = np.tile(np.arange(len(rows)), len(classes)), classes.repeat(len(rows))
    root = times_columns(point.root, columns, *places)
    n_free = 0 if freedom is None else freedom.span.shape[2]
    inverse_root = _inverse_root(root, root.shape[1] - n_free)
    lines = np.kron(np.eye(len(classes)), terms) @ inverse_root
    classical = wanted = linalg.norm(lines, axis=1)
    if sandwich is not None:
        slopes = _independent_slopes(point, sandwich)
        influence = times_columns(slopes, columns, *places) @ inverse_root @ lines.T
        wanted = linalg.norm(influence, axis=0)

    def shaped(values):
        """A summary of several classes has a row for the reference too."""
        values = values.reshape(len(classes), -1)
        if len(classes) == 1:
            return values
        whole = np.zeros((1 + len(classes), values.shape[1]), values.dtype)
        whole[classes] = values
        return whole

    return Errors(*map(shaped, (classical, wanted, is_finite, is_infinite)))


def _terms(problem):
    """The terms of a summary, as combinations of the rows of theta."""
    terms = np.eye(len(problem.l1))
    if problem.model == "ordinal":
        terms[: problem.n_leading, 0] = -1
    elif problem.model == "absorbed":
        terms[0] = 0
        terms = np.delete(terms, np.s_[1 : problem.n_leading], axis=0)
    return terms


def _finiteness(terms, n_classes, freedom, columns, centres):
    is_estimated = np.tile(terms.any(axis=1), n_classes)
    if freedom is None:
        return is_estimated, np.zeros_like(is_estimated)
    if len(freedom.features) < terms.shape[1]:
        raise Undecided("errors under both separation and bounds")
    each = np.kron(np.eye(n_classes), terms).reshape(-1, n_classes, terms.shape[1])
    shares = freedom.shares(each)
    if np.any(abs(centres) > FAR_CENTRE * np.median(abs(columns), axis=0).clip(min=1e-3)):
        is_estimated &= np.tile(terms[:, 0] == 0, n_classes)
    return is_estimated & (shares < FIXED), is_estimated & (shares > FREE)


def _inverse_root(root, rank):
    """B such that BBᵀ is a generalised inverse of rootᵀ root."""
    if not rank:
        return np.zeros((root.shape[1], 0))
    sizes = linalg.norm(root, axis=0)
    sizes[sizes == 0] = 1
    _, values, vectors = linalg.svd(np.linalg.qr(root / sizes, "r"))
    if len(values) < rank or not values[0] < WORST_CONDITION * values[rank - 1]:
        raise Undecided("the information is nearly singular")
    return vectors[:rank].T / values[:rank] / sizes[:, None]


def _independent_slopes(point, sandwich):
    """S such that SᵀS is the meat, in the scores."""
    slopes, weights, rows = point.problem.loss.observations(point.scores)
    if sandwich.clusters is not None:
        units = sandwich.clusters[point.problem.rows[rows]]
        count = len(np.unique(units))
        is_telling = sum(abs(block).sum(axis=1) for block in slopes) > 0
        if len(np.unique(units[is_telling])) < len(np.unique(sandwich.clusters)) or count < 2:
            raise Undecided("whether a cluster that tells nothing counts")
        weights = weights * np.sqrt(count / (count - 1))
    elif sandwich.is_by_row:
        units = rows
    else:
        units, weights = np.arange(len(rows)), np.sqrt(weights)
    sums = sparse.csr_array((weights, (units, np.arange(len(rows)))))
    return [sums @ block for block in slopes]
