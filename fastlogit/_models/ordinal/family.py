"""Proportional odds in the pipeline's terms.

A row has three pairs, whose margins are the distance up to its level's upper threshold, that down
to its lower one, and their sum. The first and the last level have only one of them.
"""

from __future__ import annotations

import math
from types import MappingProxyType
from typing import Any

import numpy as np

from ..._data.design import Design, Sparse
from ..._data.messages import listed
from ..._kernels.special import log_sigmoid, sigmoid
from ..._objective.batch import Batch
from ..._objective.evaluation import Evaluation, Request
from ..._objective.family import Family, beyond_rounding, sizes_of_terms
from . import loss
from .loss import LOWER, UPPER, WIDTH, Boundaries
from .thresholds import Thresholds


class Ordinal(Family):
    name = "ordinal"
    title = "Ordinal logistic"
    model = f"{__package__}.model:OrdinalModel"
    refuses = ("firth", "absorb", "reference", "intercept=False")
    advice = MappingProxyType(
        {"intercept=False": "Nor a formula with - 1 or + 0: the thresholds are its intercepts."}
    )
    is_ordered = True
    has_intercept = False
    block = Thresholds(loss.chain_hessian)

    def __init__(self, n_levels: int, ruled_out: np.ndarray | None = None) -> None:
        self.n_levels, self.n_thresholds = n_levels, max(n_levels - 2, 0)
        self.ruled_out = ruled_out  # The pairs that a limit has left behind.

    @classmethod
    def of(cls, n_classes: int) -> Ordinal:
        return cls(n_classes)

    def require_outcomes(self, classes: np.ndarray, class_weights: np.ndarray) -> None:
        if not class_weights.all():
            lacking = listed(classes[class_weights == 0].tolist())
            raise ValueError(f"y has no weight at {lacking}. Leave those rows out.")

    def take(self, rows: np.ndarray | slice) -> Ordinal:
        if self.ruled_out is None:
            return self
        return Ordinal(self.n_levels, np.ascontiguousarray(self.ruled_out[rows]))

    def idle(self, data: Any) -> np.ndarray:
        stop = data.shape.n_features
        return np.arange(stop - Boundaries(data.class_weights).n_idle, stop)

    # Its loss.

    def within_domain(self, data: Any, theta: np.ndarray) -> np.ndarray:
        """Widens the levels that are on the parabola, whose thresholds may even have crossed."""
        boundaries, first = Boundaries(data.class_weights), 1 + data.shape.columns
        own = slice(first, first + len(boundaries.inner))
        lacking = np.maximum(boundaries.narrowest() - np.diff(theta[own, 0], prepend=0), 0)
        theta = theta.copy()
        theta[own, 0] += lacking.cumsum()
        return theta

    def evaluate(
        self,
        batch: Batch,
        theta: np.ndarray,
        step: np.ndarray | None,
        request: Request,
        use_float32: bool,
    ) -> Evaluation:
        return loss.evaluate(batch, theta, step, request)

    def width_weights(self, batch: Batch) -> np.ndarray:
        """For each level, the weight of these rows whose third pair is not ruled out."""
        if self.ruled_out is None:
            return batch.own_class_weights
        weights = ~self.ruled_out[:, WIDTH] * (1.0 if batch.weights is None else batch.weights)
        return np.bincount(batch.labels, weights, self.n_levels)

    def null_fit(self, data: Any) -> tuple[np.ndarray, float]:
        boundaries, theta = Boundaries(data.class_weights), np.zeros((data.shape.n_features, 1))
        totals = boundaries.totals
        below, above = totals.cumsum()[:-1], totals[::-1].cumsum()[-2::-1]
        widths = np.log1p(totals[1:-1] / below[:-1]) + np.log1p(totals[1:-1] / above[1:])
        theta[0] = math.log(above[0] / below[0])
        theta[1 + data.shape.columns :, 0] = boundaries.padded(widths.cumsum())
        return theta, float(np.sum(totals * np.log(totals.sum() / totals)))

    def reach(self) -> float:
        """A row's residual is the sum of two Bernoulli variables'."""
        return math.sqrt(2)

    def unit_scores(self, batch: Batch, theta: np.ndarray) -> Batch:
        from scipy import sparse

        margins, is_live = self.margins(batch, theta), self._live(batch)
        above, below = (sigmoid(-margins[:, side]) * is_live[:, side] for side in (UPPER, LOWER))
        with np.errstate(all="ignore"):
            pull = np.where(is_live[:, WIDTH], 1 / np.expm1(margins[:, WIDTH]), 0)
        rows, design, residuals = np.arange(batch.shape.rows), batch.design, above - below
        rest = sparse.diags_array(below + pull) @ self._threshold_columns(batch, rows, LOWER)
        rest -= sparse.diags_array(above + pull) @ self._threshold_columns(batch, rows, UPPER)
        if design.sparse is not None:
            rest = sparse.hstack([sparse.diags_array(residuals) @ design.sparse.to_csr(), rest])
        return batch.as_units(_design_of(design.dense_columns() * residuals[:, None], rest))

    # Its pairs.

    def _live(self, batch: Batch) -> np.ndarray:
        present = Boundaries(batch.class_weights).present
        has_upper, has_lower = batch.labels < present[-1], batch.labels > present[0]
        live = np.column_stack([has_upper, has_lower, has_upper & has_lower])
        live &= batch.has_weight()[:, None]
        return live if self.ruled_out is None else live & ~self.ruled_out

    def _ends(self, batch: Batch, theta: np.ndarray, end: float) -> tuple[np.ndarray, np.ndarray]:
        """Each row's (upper, lower) threshold."""
        boundaries = Boundaries(batch.class_weights)
        thresholds = boundaries.spread(theta[1 + batch.shape.columns :, 0], end)
        return thresholds[batch.labels + 1], thresholds[batch.labels]

    def margins(self, batch: Batch, theta: np.ndarray) -> np.ndarray:
        return _distances(batch.scores(theta)[:, 0], *self._ends(batch, theta, loss.FAR))

    def gains(self, batch: Batch, direction: np.ndarray) -> np.ndarray:
        of_design = direction[: 1 + batch.shape.columns]
        scores = batch.design.apply(of_design, threads=batch.threads)[0][:, 0]
        terms = sizes_of_terms(batch.design, of_design, batch.threads)[:, 0]
        upper, lower = self._ends(batch, direction, 0)
        sizes = np.hypot([terms, terms, lower], [upper, lower, upper]).T
        gains = beyond_rounding(_distances(scores, upper, lower), sizes)
        return np.where(self._live(batch), gains, 0)

    def saturated(self, batch: Batch, theta: np.ndarray, level: float) -> np.ndarray:
        """σ(-width) is under the third pair's exp(-width), and so misses none."""
        chances = sigmoid(-self.margins(batch, theta))
        if batch.weights is not None:
            chances *= batch.weights[:, None]
        return (chances <= level) & self._live(batch)

    def without(self, batch: Batch, pairs: np.ndarray) -> Batch:
        ruled_out = pairs if self.ruled_out is None else pairs | self.ruled_out
        return batch.changed(family=Ordinal(self.n_levels, np.ascontiguousarray(ruled_out)))

    def ties(self, batch: Batch, excused: np.ndarray | None) -> Batch:
        """Each row twice, less one of its thresholds. Its third pair is the sum of those."""
        is_level = self._live(batch) if excused is None else self._live(batch) & ~excused
        weights = is_level[:, :WIDTH].ravel().astype(float)
        design = self._less_thresholds(batch, *np.indices((batch.shape.rows, 2)).reshape(2, -1))
        return batch.flat(
            design=design, weights=weights, class_weights=np.array([weights.sum(), 0])
        )

    def margin_rows(self, batch: Batch, pairs: np.ndarray) -> Any:
        from scipy.sparse import diags_array

        rows, sides = np.nonzero(pairs[:, :WIDTH])
        signs = np.where(sides == LOWER, 1.0, -1.0)
        return diags_array(signs) @ self._less_thresholds(batch, rows, sides).to_csr()

    def _less_thresholds(self, batch: Batch, rows: np.ndarray, sides: np.ndarray) -> Design:
        """A design whose scores are those of these rows, less the thresholds on these sides."""
        from scipy.sparse import hstack

        design = batch.design.take(rows, batch.threads)
        rest = -self._threshold_columns(batch, rows, sides)
        if design.sparse is not None:
            rest = hstack([design.sparse.to_csr(), rest])
        return _design_of(design.dense_columns()[:, 1:], rest)

    def _threshold_columns(self, batch: Batch, rows: np.ndarray, sides: Any) -> Any:
        """Indicators of the threshold on each row's side, where that is a coefficient."""
        from scipy.sparse import csr_array

        boundaries = Boundaries(batch.class_weights)
        columns = boundaries.places[batch.labels[rows] + (sides == UPPER)] - 2
        own = np.flatnonzero((columns >= 0) & (columns < len(boundaries.inner)))
        return csr_array((np.ones(len(own)), (own, columns[own])), (len(rows), self.n_thresholds))

    # Its results.

    @classmethod
    def log_probabilities(cls, scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """σ(u) - σ(l) = σ(u) σ(-l) (1 - exp(l - u)), which subtracts no probabilities."""
        distances = thresholds - scores[..., None]
        logs = np.zeros((*distances.shape[:-1], 1 + distances.shape[-1]))
        logs[..., :-1] = log_sigmoid(distances)
        logs[..., 1:] += log_sigmoid(-distances)
        with np.errstate(all="ignore"):
            widths = np.fmax(np.diff(thresholds), 0)  # Between two infinite ones, there is none.
            logs[..., 1:-1] += np.log(-np.expm1(-widths))
        return logs

    def fitted_logs(self, batch: Batch, theta: np.ndarray) -> np.ndarray:
        thresholds = _between_levels(batch, theta[:, 0], math.inf)
        return self.log_probabilities(batch.scores(theta)[:, 0], thresholds)

    def log_likelihoods(self, batch: Batch, theta: np.ndarray) -> np.ndarray:
        """Without the probabilities of all the other levels, which may be thousands."""
        margins = self.margins(batch, theta)
        with np.errstate(all="ignore"):
            of_widths = np.log(-np.expm1(-margins[:, WIDTH]))
        return log_sigmoid(np.ascontiguousarray(margins[:, :WIDTH])).sum(axis=1) + of_widths

    def report(self, model: Any, findings: Any) -> None:
        """A model's threshold is its τ less the intercept."""
        data, spread = findings.problem.data, findings.spread
        theta = findings.problem.untransform(findings.solution.theta)[:, 0]
        model.thresholds = _between_levels(data, theta, math.inf) - theta[0]
        limits = errors = None
        if (divergence := findings.divergence()) is not None:
            limits = divergence.signs_of(
                lambda vector: _between_levels(data, vector[:, 0], 0) - vector[0],
                lambda sizes: _between_levels(data, sizes[:, 0], 0) + sizes[0],
            )
        if spread is not None:
            own = np.append(np.zeros(1 + data.shape.columns), spread.less_intercept)
            variances = spread.intercept + _between_levels(data, own, math.nan)
            is_known = (variances >= 0) & (True if limits is None else limits == 0)
            errors = np.sqrt(np.where(is_known, variances, math.nan))
        model._inference = model._inference._replace(
            threshold_errors=errors, threshold_limits=limits
        )


def _between_levels(data: Any, values: np.ndarray, end: float) -> np.ndarray:
    """At the K - 1 inner boundaries, from one for each feature."""
    return Boundaries(data.class_weights).spread(values[1 + data.shape.columns :], end)[1:-1]


def _distances(scores: np.ndarray, upper: np.ndarray, lower: np.ndarray) -> np.ndarray:
    return np.column_stack([upper - scores, scores - lower, upper - lower])


def _design_of(dense: np.ndarray, rest: Any) -> Design:
    panels = (dense,) if dense.shape[1] else ()
    return Design(len(dense), panels, Sparse.of(rest.tocsr()) if rest.shape[1] else None)
