"""What the pipeline needs of a loss. docs/architecture.md shows how to add one.

Coefficients are (features, scores): the intercept, the design's columns, and then any thresholds of
the family's own. A *pair* is a row's outcome and one rival to it, and its *margin* is how far the
outcome leads. Arrays of pairs are (rows, rivals). The diagnosis knows a loss by these alone.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from .._core.loss import FittedNull, Loss
from .._data.design import Design
from .._kernels.predict import Output
from .block import Block, Component
from .evaluation import Evaluation, Request

if TYPE_CHECKING:
    from .batch import Batch

ROUNDING = 1e-6  # Of a margin, beside the terms that it is the sum of.
LEAST_LOG_PROBABILITY = float(np.log(np.finfo(float).eps))  # As in scikit-learn's log_loss.


class Family(Component):
    """An instance belongs to some rows, and never changes."""

    name: ClassVar[str]  # As `family=` and saved files have it.
    title: ClassVar[str]  # As a summary has it.
    ratio_name: ClassVar[str] = "odds ratio"  # What a summary calls exp(coef).
    model: ClassVar[str | None] = None  # "module:Class", if it has a subclass of `Model`.
    refuses: ClassVar[tuple[str, ...]] = ("firth", "absorb")  # See `_api/refusals.py`.
    advice: ClassVar[Mapping[str, str]] = {}  # What to say beside some of those.
    # Whether the compiled reader, and so each accelerator, serves.
    is_logit: ClassVar[bool] = False
    is_ordered: ClassVar[bool] = False  # Whether each distinct y is a level, and in order.
    has_groups: ClassVar[bool] = False  # Whether its units are `groups` of rows, and not rows.

    n_scores = 1  # For each row.
    n_thresholds = 0
    block: Block | None = None  # Eliminates the thresholds from the Hessian, where they are many.

    # Its rows.

    @classmethod
    def of(cls, n_classes: int) -> Family:
        if n_classes > 2:
            raise ValueError(f"{cls.title} regression is for two classes, and y has {n_classes}.")
        return cls()

    def arranged(self, batch: Batch, per_row: Mapping[str, Any]) -> tuple[Batch, np.ndarray | None]:
        """(the user's rows as it reads them, their order if that has changed)"""
        return batch, None

    def require_outcomes(self, classes: np.ndarray, class_weights: np.ndarray) -> None:
        """Refuses a y that it cannot fit. The caller has checked that two classes have weight."""

    def take(self, rows: np.ndarray | slice) -> Family:
        """For some of its rows."""
        return self

    def draw(self, batch: Batch, rows: int) -> tuple[np.ndarray | slice, np.ndarray]:
        """(about so many rows in whole units, the inverses of their chances)"""
        return batch.draw_rows(rows)

    def unit_of_rows(self) -> np.ndarray | None:
        """Each row's unit, where those are not the rows themselves."""
        return None

    # Its loss.

    def evaluate(
        self,
        batch: Batch,
        theta: np.ndarray,
        step: np.ndarray | None,
        request: Request,
        use_float32: bool,
    ) -> Evaluation:
        """With a `step`, the gradient gives way to the dual move that `certificate.pyx` asks for.

        Any sketch but the diagonal may be answered with the whole Hessian.
        """
        raise NotImplementedError

    def within_domain(self, data: Any, theta: np.ndarray) -> np.ndarray:
        """A valid model near theta, where `evaluate` extends the loss beyond those."""
        return theta

    def null_fit(self, data: Any) -> tuple[np.ndarray, float]:
        """(theta, loss) of the model with no columns and no offset."""
        raise NotImplementedError

    def core_loss(self, data: Any) -> Loss:
        """What the compiled solver knows of it."""
        theta, loss = self.null_fit(data)
        return FittedNull(data.class_weights, theta, loss)

    def reach(self) -> float:
        """How many times ‖x‖ √(KL / 2) a column's slope can differ between two dual points."""
        return 1.0

    def unit_scores(self, batch: Batch, theta: np.ndarray) -> Batch:
        """A row for each unit, made by `Batch.as_units`, whose x is the gradient of its loss."""
        raise NotImplementedError

    # Its pairs.

    def margins(self, batch: Batch, theta: np.ndarray) -> np.ndarray:
        """(rows, rivals): each pair's margin at theta, with the offset."""
        raise NotImplementedError

    def gains(self, batch: Batch, direction: np.ndarray) -> np.ndarray:
        """How the margins change along it. Zero within rounding, and for pairs that are out."""
        raise NotImplementedError

    def saturated(self, batch: Batch, theta: np.ndarray, level: float) -> np.ndarray:
        """The pairs whose rival's weight times probability is at most `level`."""
        raise NotImplementedError

    def without(self, batch: Batch, pairs: np.ndarray) -> Batch:
        """The rows in the limit where these rivals are ruled out. It lowers every loss."""
        raise NotImplementedError

    def ties(self, batch: Batch, excused: np.ndarray | None) -> Batch:
        """Logit rows whose Hessian at zero is singular just along directions that move no margin.

        `excused` pairs do not count. Nor does the size of a weight.
        """
        raise NotImplementedError

    def rank_rows(self, batch: Batch) -> Batch:
        """The same with one score and no thresholds, for the rank of the columns."""
        return batch.flat(weights=batch.has_weight().astype(float))

    def margin_rows(self, batch: Batch, pairs: np.ndarray) -> Any:
        """A sparse matrix that gives the margins of these pairs from a flattened direction."""
        raise NotImplementedError

    # Its predictions.

    @classmethod
    def log_probabilities(cls, scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """(..., classes), from (...) scores and a model's (..., thresholds)."""
        raise NotImplementedError

    def fitted_logs(self, batch: Batch, theta: np.ndarray) -> np.ndarray:
        """The same for some rows, in the solvers' terms."""
        return self.log_probabilities(batch.scores(theta)[:, 0], np.zeros(0))

    def log_likelihoods(self, batch: Batch, theta: np.ndarray) -> np.ndarray:
        """Of each row's own outcome."""
        return self.fitted_logs(batch, theta)[np.arange(batch.shape.rows), batch.labels]

    def held_out_loglik(self, batch: Batch, theta: np.ndarray) -> float:
        """The mean over its units."""
        return _mean(np.maximum(self.log_likelihoods(batch, theta), LEAST_LOG_PROBABILITY), batch)

    def held_out_accuracy(self, batch: Batch, theta: np.ndarray) -> float:
        return _mean(self.fitted_logs(batch, theta).argmax(axis=1) == batch.labels, batch)


def _mean(values: np.ndarray, batch: Batch) -> float:
    weights = np.ones(len(values)) if batch.weights is None else batch.weights
    return float(np.einsum("i,i->", weights, values) / (weights.sum() or np.nan))


def sizes_of_terms(design: Design, direction: np.ndarray, threads: int | None) -> np.ndarray:
    """(rows, 1): the norm of the products that each score is the sum of."""
    squares = np.square(abs(direction).max(axis=1, keepdims=True))
    return np.sqrt(design.apply(squares, Output.SQUARED_SCORES, threads=threads)[0])


def beyond_rounding(margins: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.where(abs(margins) > ROUNDING * sizes, margins, 0)
