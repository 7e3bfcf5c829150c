"""The mathematical problem behind a fit of any model, evaluated in extended precision."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import sparse

from .losses import LONG, Conditional, Ordinal, Softmax


@dataclass(frozen=True)
class Problem:
    """The least of loss(design @ theta + offset) + penalty(theta), within bounds.

    The rows of theta are the intercept, any thresholds or absorbed levels, and the features. It has
    a column for each class if the loss is a softmax, of which with two the first is the reference.
    """

    model: str  # "logit", "ordinal", "conditional", "absorbed" or "firth"
    design: object  # An array or CSR.
    loss: Softmax | Ordinal | Conditional
    offset: np.ndarray  # Shaped as the scores.
    l1: np.ndarray  # (rows of theta, 1)
    l2: np.ndarray
    lower: np.ndarray  # Shaped as theta. Both bounds are zero where there is no coefficient.
    upper: np.ndarray
    reference: int | None
    names: tuple[str, ...]  # Of the features.
    tol: float  # The accuracy promise.
    rows: np.ndarray  # Those of the data that tell anything,
    total_weight: float  # and their weight.
    l1_groups: np.ndarray | None = None  # For each row of theta. `l1` then includes √size.
    levels: tuple[tuple[int, int], ...] = ()  # (factor, code) of each absorbed level.
    held: tuple[int, ...] = ()  # Rows of theta that stay where they are, since they are aliased.
    magnitudes: object = None  # Of the terms that were summed to make `design`, if any were.

    @cached_property
    def A(self):
        return self.design.astype(float)

    @cached_property
    def long_A(self):
        return self.design.astype(LONG)

    @property
    def n_leading(self):
        """The rows of theta before the features."""
        return len(self.l1) - len(self.names)

    @property
    def has_intercept(self):
        return bool(self.upper[0].any())

    @property
    def unpenalised(self):
        return (self.l1 + self.l2)[:, 0] == 0

    @property
    def unrestricted(self):
        """The rows of theta that only the data determines."""
        return self.unpenalised & (np.isinf(self.lower) & np.isinf(self.upper)).any(axis=1)

    def named(self, rows):
        """The features among these rows of theta."""
        return {self.names[j - self.n_leading] for j in rows if j >= self.n_leading}

    def group_norms(self, values):
        """For each row of theta, the norm of its group's values."""
        squares = np.zeros(self.l1_groups.max() + 1, values.dtype)
        np.add.at(squares, self.l1_groups, (values**2).sum(axis=1))
        return np.sqrt(squares)[self.l1_groups, None]

    def penalty(self, theta):
        sizes = self.l1 * abs(theta)
        if self.l1_groups is not None:
            sizes = self.group_norms(sizes)[np.unique(self.l1_groups, return_index=True)[1]]
        return sizes.sum() + (self.l2 * theta**2).sum() / 2


def pose(X, counts, *, intercept=True, reference=None, offset=None, **options):
    """The binary or multinomial problem that the manual describes. X holds the features."""
    return _pose_softmax(
        np.ones((len(counts), 1)), X, counts, intercept, reference, offset, options
    )


def _pose_softmax(leading, X, counts, intercept, reference, offset, options):
    n, n_classes = counts.shape
    shifts = np.zeros((n, n_classes))
    if offset is not None:
        shifts[:, int(n_classes == 2) :] = offset.reshape(n, -1)
    rows = np.flatnonzero(counts.any(axis=1))
    reference = 0 if n_classes == 2 else reference
    return Problem(
        model="logit",
        design=_beside(leading, X)[rows],
        loss=Softmax(counts[rows].astype(float)),
        offset=shifts[rows],
        rows=rows,
        **_shared(X, counts, leading.shape[1], n_classes, intercept, reference, **options),
    )


def pose_absorbed(X, counts, factors, *, offset=None, **options):
    """With a column for each level, and without the rows of levels whose outcome never varies."""
    promise = _promise(counts)
    counts = counts * informative_rows(counts, factors)[:, None]
    is_used = counts.any(axis=1)
    levels = [(k, code) for k, codes in enumerate(factors) for code in np.unique(codes[is_used])]
    leading = np.column_stack([is_used, *(factors[k] == code for k, code in levels)])
    options["tol"] = options.get("tol") or promise
    problem = _pose_softmax(leading.astype(float), X, counts, True, None, offset, options)
    return replace(problem, model="absorbed", levels=tuple(levels))


def informative_rows(counts, factors):
    is_left, n_left = counts.any(axis=1), None
    while n_left != is_left.sum():
        n_left = is_left.sum()
        for codes in factors:
            for outcome in counts.T:
                is_left &= np.bincount(codes, outcome * is_left)[codes] > 0
    return is_left


def pose_ordinal(X, counts, *, offset=None, **options):
    """The intercept is minus the first threshold. The others follow it, less the first."""
    n_cuts = counts.shape[1] - 1
    rows = np.flatnonzero(counts.any(axis=1))
    levels, weights = counts[rows].argmax(axis=1), counts[rows].sum(axis=1)
    cuts = np.eye(n_cuts)[:, 1:]
    has_upper, has_lower = np.flatnonzero(levels < n_cuts), np.flatnonzero(levels > 0)
    owners = np.r_[has_upper, has_lower]
    signs = np.r_[-np.ones(len(has_upper)), np.ones(len(has_lower))]
    # The distances below an upper threshold, those above a lower one, and the widths.
    thresholds = np.r_[cuts[levels[has_upper]], -cuts[levels[has_lower] - 1], np.diff(cuts, axis=0)]
    places = np.arange(len(owners))
    shape = len(thresholds), len(counts)
    spread = sparse.csr_array((signs, (places, rows[owners])), shape)
    design = _beside(np.c_[spread.sum(axis=1), thresholds], spread @ X)

    is_inner = levels[:, None] == np.arange(1, n_cuts)
    parts = sparse.hstack([abs(spread.T[rows][:, : len(owners)]), is_inner], "csr", float)
    is_width = np.arange(len(thresholds)) >= len(owners)
    return Problem(
        model="ordinal",
        design=design,
        loss=Ordinal(parts.T @ weights, is_width, parts, weights),
        offset=_spread_offset(spread, offset),
        rows=rows,
        magnitudes=_beside(np.c_[np.ones(len(thresholds)), abs(thresholds)], abs(spread @ X)),
        **_shared(X, counts, n_cuts, 1, True, 0, **options),
    )


def pose_conditional(X, counts, strata, *, offset=None, **options):
    """By listing every rival of each group's outcome, so groups cannot have very many."""
    outcomes, weights = counts.argmax(axis=1), counts.sum(axis=1)
    rows = np.flatnonzero(informative_rows(counts, [strata]))
    rows = rows[np.argsort(strata[rows], kind="stable")]
    starts = np.unique(strata[rows], return_index=True)[1]
    blocks = [_swaps(own) for own in np.split(outcomes[rows], starts[1:])]
    swaps = sparse.block_diag([*map(sparse.coo_array, blocks)], "csr", float)
    swaps = sparse.csr_array(swaps)
    groups = np.arange(len(blocks)).repeat([len(block) for block in blocks])
    spread = swaps @ sparse.eye_array(len(counts), format="csr")[rows]
    nothing = np.zeros((len(groups), 1))
    return Problem(
        model="conditional",
        design=_beside(nothing, spread.astype(LONG) @ X.astype(LONG)),
        loss=Conditional(groups, weights[rows[starts]], starts, swaps),
        offset=_spread_offset(spread, offset),
        rows=rows,
        magnitudes=_beside(nothing, abs(spread) @ abs(X)),
        **_shared(X, counts, 1, 1, False, 0, **options),
    )


def _swaps(outcomes):
    """The outcomes, less each other arrangement of them."""
    places = np.array(list(combinations(range(len(outcomes)), outcomes.sum())), int)
    swaps = outcomes - np.eye(len(outcomes))[places].sum(axis=1)
    return swaps[swaps.any(axis=1)]


def _spread_offset(spread, offset):
    if offset is None:
        return np.zeros((spread.shape[0], 1))
    return spread.astype(LONG) @ offset.astype(LONG)[:, None]


def _beside(leading, X):
    if sparse.issparse(X):
        return sparse.hstack([sparse.csr_array(leading), X], "csr")
    return np.c_[leading, X]


def _promise(counts):
    return max(min(1e-6, 0.01 / max(len(counts), counts.sum())), 1e-13)


def _shared(
    X,
    counts,
    n_leading,
    n_scores,
    intercept,
    reference,
    *,
    l1=0,
    l2=0,
    bounds=None,
    l1_groups=None,
    names=None,
    tol=None,
):
    """The fields of a `Problem` that do not depend on its loss."""
    p = X.shape[1]

    def column(leading, values):
        return np.r_[np.full(n_leading, leading), np.broadcast_to(values, p)].astype(float)[:, None]

    lower, upper = (
        np.tile(column(end if intercept else 0, end if side is None else side), n_scores)
        for side, end in zip(bounds or (None, None), (-np.inf, np.inf), strict=True)
    )
    if n_scores > 1 and reference is not None:
        lower[:, reference] = upper[:, reference] = 0
    l1 = column(0, l1)
    if l1_groups is not None:
        l1_groups = column(0, 1 + l1_groups)[:, 0].astype(int)
        sizes = np.bincount(l1_groups, ((l1 > 0) & (lower < upper)).sum(axis=1))
        l1 = l1 * np.sqrt(sizes)[l1_groups, None]
    return {
        "l1": l1,
        "l2": column(0, l2),
        "lower": lower,
        "upper": upper,
        "reference": reference,
        "l1_groups": l1_groups,
        "names": tuple(names or (f"x{j}" for j in range(p))),
        "tol": tol or _promise(counts),
        "total_weight": float(counts.sum()),
    }


class Point:
    """The objective at `theta`, and what else follows from its scores."""

    def __init__(self, problem, theta):
        self.problem, self.theta = problem, theta
        self.scores = problem.long_A @ theta + problem.offset
        with np.errstate(all="ignore"):
            self.loss, self.residuals = problem.loss.evaluate(self.scores)
        self.value = self.loss + problem.penalty(theta)

    @property
    def probabilities(self):
        """Of a softmax."""
        return np.exp(self.problem.loss.log_probabilities(self.scores))

    @cached_property
    def gradient(self):
        """Without the L1 term."""
        return self.problem.long_A.T @ self.residuals + self.problem.l2 * self.theta

    @cached_property
    def root(self):
        with np.errstate(all="ignore"):
            return self.problem.loss.root(self.scores)

    @cached_property
    def sensitivity(self):
        """The change in the objective per relative error in the terms of the scores."""
        problem = self.problem
        terms = abs(problem.A) if problem.magnitudes is None else problem.magnitudes
        offset = np.nan_to_num(problem.offset, neginf=0, posinf=0)
        sizes = terms @ abs(self.theta).astype(float) + abs(offset)
        return float((abs(self.residuals) * sizes).sum())

    @property
    def ceiling(self):
        """The objective plus its own rounding error, so that noise is never a witness."""
        return self.value + 4 * np.finfo(LONG).eps * (self.value + self.sensitivity)

    @property
    def rounding(self):
        """What float64 cannot resolve in the objective."""
        return float(1e-14 * self.value + 2 * np.finfo(float).eps * self.sensitivity)
