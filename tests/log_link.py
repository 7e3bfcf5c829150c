"""A family from outside the package: Poisson's loss on a binary outcome, which gives risk ratios.

It is the modified Poisson regression of Zou (2004), and shows what a new loss must supply.
"""

import math

import numpy as np
from scipy.sparse import diags_array

from fastlogit._data.design import Design
from fastlogit._objective.evaluation import Evaluation
from fastlogit._objective.family import Family, beyond_rounding, sizes_of_terms
from fastlogit._objective.sketches import weighted_gram


class LogLink(Family):
    """exp(z) - y z. A non-case's margin is -z, and a case's score must stay level."""

    name = "log"
    title = "Log-link"
    ratio_name = "risk ratio"

    def evaluate(self, batch, theta, step, request, use_float32):
        weights = np.ones(batch.shape.rows) if batch.weights is None else batch.weights
        scores = batch.scores(theta)[:, 0]
        means = weights * np.exp(scores)
        slopes, divergence, movement = means - weights * batch.labels, 0.0, 0.0
        if step is not None:  # Each mean is multiplied by 1 + δ.
            changes = batch.design.apply(step)[0][:, 0] * (means > 0)
            movement = abs(changes).max()
            changes = changes.clip(-request.limit, request.limit)
            slopes = means * changes
            divergence = np.sum(means * changes**2 * (1 + abs(changes))) / 2
        loss = np.sum(means - weights * batch.labels * scores)
        found = Evaluation(
            loss, divergence, movement, batch.design.apply_transposed(slopes[:, None])
        )
        if request.wants_first:
            found.first = batch.design.apply_transposed(means[:, None])
        if request.wants_diagonal:
            found.diagonal = batch.flat(weights=4 * means).diagonal(np.zeros(theta.shape), False)
        if request.wants_hessian:
            found.hessian = weighted_gram(batch.design, means, False, batch.threads)[None]
        return found

    def arranged(self, batch, per_row):
        if batch.labels is None:
            raise ValueError("Log-link regression takes labels, and not proportions.")
        return batch, None

    def null_fit(self, data):
        theta, cases = np.zeros((data.shape.n_features, 1)), data.class_weights[1]
        theta[0] = math.log(cases / data.class_weights.sum())
        return theta, cases * (1 - theta[0, 0])

    def reach(self):
        return math.inf  # A count has no bound, so Pinsker's inequality says nothing.

    def unit_scores(self, batch, theta):
        residuals = np.exp(batch.scores(theta)) - batch.labels[:, None]
        return batch.as_units(
            Design(len(residuals), (batch.design.to_csr().toarray() * residuals,))
        )

    def margins(self, batch, theta):
        return -batch.scores(theta)

    def gains(self, batch, direction):
        falls = -batch.design.apply(direction)[0]
        falls = beyond_rounding(falls, sizes_of_terms(batch.design, direction, batch.threads))
        return np.where(batch.labels[:, None], -abs(falls), falls) * batch.has_weight()[:, None]

    def saturated(self, batch, theta, level):
        means = np.exp(batch.scores(theta)[:, 0]) * (1 if batch.weights is None else batch.weights)
        return ((means <= level) & (batch.labels == 0) & batch.has_weight())[:, None]

    def without(self, batch, pairs):
        return batch.changed(
            weights=~pairs[:, 0] * (1.0 if batch.weights is None else batch.weights)
        )

    def ties(self, batch, excused):
        return self.rank_rows(batch if excused is None else self.without(batch, excused))

    def margin_rows(self, batch, pairs):
        return diags_array(-1.0 * pairs[:, 0]) @ batch.design.to_csr()

    @classmethod
    def log_probabilities(cls, scores, thresholds):
        logs = np.minimum(scores, -1e-300)
        return np.stack([np.log(-np.expm1(logs)), logs], axis=-1)
