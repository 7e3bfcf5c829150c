"""The binary and the softmax loss, which the compiled reader evaluates.

A row's rivals are the classes. Arrays of pairs have a column for the first of two classes too.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.loss import Loss, make_loss
from .._data.targets import all_shares
from .._kernels.predict import Output
from .evaluation import Evaluation, Request
from .family import Family, beyond_rounding, sizes_of_terms
from .sketches import evaluate_logits

if TYPE_CHECKING:
    from .batch import Batch

RULED_OUT = -1e30  # An offset that leaves a class no probability, and is finite in float32.


class Logit(Family):
    name = "logit"
    title = "Logistic"
    refuses = ()
    is_logit = True

    n_classes: int

    @classmethod
    def of(cls, n_classes: int) -> Logit:
        return BINARY if n_classes <= 2 else Softmax(n_classes)

    def evaluate(
        self,
        batch: Batch,
        theta: np.ndarray,
        step: np.ndarray | None,
        request: Request,
        use_float32: bool,
    ) -> Evaluation:
        return evaluate_logits(batch, theta, step, request, use_float32)

    def core_loss(self, data: Any) -> Loss:
        return make_loss(self.n_scores, data.class_weights, data.has_offset)

    def margins(self, batch: Batch, theta: np.ndarray) -> np.ndarray:
        return self._leads(batch, batch.scores(theta))

    def gains(self, batch: Batch, direction: np.ndarray) -> np.ndarray:
        leads = self._leads(batch, batch.design.apply(direction, threads=batch.threads)[0])
        sizes = sizes_of_terms(batch.design, direction, batch.threads)
        return np.where(self._live(batch), beyond_rounding(leads, sizes), 0)

    def saturated(self, batch: Batch, theta: np.ndarray, level: float) -> np.ndarray:
        fitted = batch.design.apply(theta, Output.PROBABILITIES, batch.offset, batch.threads)[0]
        is_live = batch.has_weight()
        lightest = 1.0
        if batch.weights is not None and is_live.any():
            lightest = batch.weights[is_live].min()
        if not fitted.min(initial=1) * lightest <= level:  # The usual case, and a quick one.
            return np.zeros(fitted.shape, bool)
        if batch.weights is not None:
            fitted *= batch.weights[:, None]
        return (fitted <= level) & ~self._own(batch) & self._live(batch)

    def without(self, batch: Batch, pairs: np.ndarray) -> Batch:
        return self._ruling_out(batch, pairs, batch.weights, batch.offset)

    def ties(self, batch: Batch, excused: np.ndarray | None) -> Batch:
        live = self._live(batch)
        if excused is not None:
            live &= ~excused
        has_rivals = live.sum(axis=1) > 1
        return self._ruling_out(batch, ~live, has_rivals.astype(float), None)

    def margin_rows(self, batch: Batch, pairs: np.ndarray) -> Any:
        rows, rivals = np.nonzero(pairs)
        leaders = self._own(batch).argmax(axis=1)[rows]
        return self._score_rows(batch, rows, leaders) - self._score_rows(batch, rows, rivals)

    def level_rows(self, ties: Batch) -> Any:
        """The same for every pair, those among a row's own classes too."""
        pairs = self._live(ties)
        pairs[np.arange(len(pairs)), self._own(ties).argmax(axis=1)] = False
        return self.margin_rows(ties, pairs)

    def _own(self, batch: Batch) -> np.ndarray:
        """The classes that each row has."""
        if batch.labels is None:
            return all_shares(batch.shares) > 0
        return batch.labels[:, None] == np.arange(self.n_classes)

    def _live(self, batch: Batch) -> np.ndarray:
        """The classes that can have a probability, in the rows that have weight."""
        return batch.has_weight()[:, None].repeat(self.n_classes, axis=1)

    def _leads(self, batch: Batch, scores: np.ndarray) -> np.ndarray:
        """Of the row's lowest own class over each class."""
        scores = self._of_every_class(scores)
        return np.where(self._own(batch), scores, np.inf).min(axis=1, keepdims=True) - scores

    def _score_rows(self, batch: Batch, rows: np.ndarray, classes: np.ndarray) -> Any:
        """A sparse matrix that gives each row's score for its class from a flattened theta."""
        from scipy.sparse import csr_array

        entries = batch.design.take(rows, batch.threads).to_csr().tocoo()
        # The first of two classes has no coefficients, and so gets a place of -1.
        places = classes[entries.row] - (self.n_classes - self.n_scores)
        columns = entries.col * self.n_scores + places.clip(0)
        values = entries.data * (places >= 0)
        return csr_array((values, (entries.row, columns)), (len(rows), batch.shape.n_params))

    def _of_every_class(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def _ruling_out(self, batch: Batch, pairs: np.ndarray, weights: Any, offset: Any) -> Batch:
        raise NotImplementedError


class Binary(Logit):
    """log(1 + exp(z)) - y z, where z is the log-odds of the second class."""

    n_classes = 2

    def _of_every_class(self, scores: np.ndarray) -> np.ndarray:
        return np.hstack([np.zeros_like(scores), scores])

    def _ruling_out(self, batch: Batch, pairs: np.ndarray, weights: Any, offset: Any) -> Batch:
        weights = np.where(pairs.any(axis=1), 0.0, 1.0 if weights is None else weights)
        return batch.changed(weights=weights, offset=offset)


class Softmax(Logit):
    """logsumexp(z) - y·z, with a score for each class."""

    def __init__(self, n_classes: int) -> None:
        self.n_classes = self.n_scores = n_classes

    def _live(self, batch: Batch) -> np.ndarray:
        live = super()._live(batch)
        return live if batch.offset is None else live & (batch.offset > RULED_OUT / 2)

    def _ruling_out(self, batch: Batch, pairs: np.ndarray, weights: Any, offset: Any) -> Batch:
        offset = np.where(pairs, RULED_OUT, 0.0 if offset is None else offset)
        return batch.changed(weights=weights, offset=offset)


BINARY = Binary()
