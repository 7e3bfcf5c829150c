"""Conditional logit in the pipeline's terms: the chance of a group's successes, given their number.

A row has one pair. A success's rival is the group's best failure, and a failure's is its worst
success. Along a separating direction a row gains, or else stays level with all the others that do.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from ..._data.design import Design, Sparse
from ..._data.labels import encode_runs
from ..._data.memory import require_memory
from ..._kernels.pool import map_reduce, shard_rows
from ..._objective.batch import Batch, aperiodic_step
from ..._objective.evaluation import GRADIENT, Evaluation, Request
from ..._objective.family import Family, beyond_rounding, sizes_of_terms
from ..._objective.logit import BINARY
from .kernel import GroupPass

PROBED_GROUPS = 64  # So many show that most columns vary, and spare those a full check.


class Conditional(Family):
    """The groups are runs of rows that begin at `starts`, and each one's rows share a weight."""

    name = "conditional"
    title = "Conditional logistic"
    model = f"{__package__}.model:ConditionalModel"
    refuses = ("firth", "absorb", "class_weight", "a stream or a Dask collection", "fit_many")
    has_groups = True
    has_intercept = False

    def __init__(self, starts: np.ndarray, labels: np.ndarray) -> None:
        self.starts, self.labels = starts, labels
        self.firsts, self.sizes = starts[:-1], np.diff(starts)
        self.successes = np.add.reduceat(labels, self.firsts, dtype=np.int32)
        self.chosen = np.minimum(self.successes, self.sizes - self.successes)  # See `GroupPass`.
        states = self.sizes * self.chosen
        self.work = float(states.sum())
        if self.work:
            require_memory(
                64.0 * states.max(),
                f"The exact likelihood of a group of {self.sizes[states.argmax()]:,} rows",
                "In groups so large, fastlogit.fit with absorb has little bias.",
            )

    # Its rows.

    @classmethod
    def of(cls, n_classes: int) -> Conditional:
        """Until `arranged` knows the groups."""
        return cls(np.zeros(1, np.intp), np.zeros(0, np.int32))

    def arranged(self, batch: Batch, per_row: Mapping[str, Any]) -> tuple[Batch, np.ndarray | None]:
        if batch.labels is None or len(batch.class_weights) > 2:
            raise ValueError(
                "A conditional fit needs labels of two classes, one row for each case."
            )
        order, starts = encode_runs(per_row["groups"], batch.shape.rows)
        if order is not None:
            batch = batch.changed(family=BINARY).take(order)
        family = Conditional(starts, batch.labels)
        family._require_shared("weights", batch.weights)
        family._require_shared("clusters", batch.clusters and batch.clusters[1])
        if not family._is_used(batch).any():
            raise ValueError(
                "No group has both a success and a failure, so there is nothing to fit."
            )
        batch = batch.changed(family=family)
        if len(shared := family._shared_columns(batch)):
            # Their slopes and curvatures are zero, where the sums would leave rounding.
            batch = batch.changed(design=batch.design.zeroed(shared))
        return batch, order

    def _shared_columns(self, batch: Batch) -> np.ndarray:
        """Those that never vary within a group that tells anything, such as a matching variable."""
        used = np.flatnonzero(self._is_used(batch))
        probed = used[:: max(len(used) // PROBED_GROUPS, 1)]
        suspects = np.flatnonzero(~self._varies(batch, probed))
        if not len(suspects):
            return suspects
        return suspects[~self._varies(batch.changed(design=batch.design.select(suspects)), used)]

    def _varies(self, batch: Batch, groups: np.ndarray) -> np.ndarray:
        """For each column, whether it does within any of these groups. One with a NaN does."""
        anchors = self.firsts[groups].repeat(self.sizes[groups])
        with np.errstate(all="ignore"):
            differences = _differences(batch, self._rows_of(groups), anchors)
        varies = np.zeros(differences.n_columns, bool)
        if differences.n_dense:
            varies[: differences.n_dense] = differences.panels[0].any(axis=0)
        if (rest := differences.sparse) is not None:
            varies[differences.n_dense + rest.indices[rest.values != 0]] = True
        return varies

    def _rows_of(self, groups: np.ndarray) -> np.ndarray:
        firsts, sizes = self.firsts[groups], self.sizes[groups]
        return np.arange(sizes.sum()) + (firsts - (sizes.cumsum() - sizes)).repeat(sizes)

    def _require_shared(self, name: str, values: Any) -> None:
        if values is not None and (values != values[self.firsts].repeat(self.sizes)).any():
            raise ValueError(f"{name} must be the same for all the rows of a group.")

    def _weights(self, batch: Batch) -> np.ndarray:
        return np.ones(len(self.sizes)) if batch.weights is None else batch.weights[self.firsts]

    def _is_used(self, batch: Batch) -> np.ndarray:
        """For each group, whether it tells anything."""
        return (self.chosen > 0) & (self._weights(batch) > 0)

    def unit_of_rows(self) -> np.ndarray:
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def take(self, rows: np.ndarray | slice) -> Conditional:
        rows = np.arange(*rows.indices(len(self.labels))) if isinstance(rows, slice) else rows
        return _of_runs(self.starts.searchsorted(rows, "right"), self.labels[rows])

    def draw(self, batch: Batch, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Every so many of the groups that tell anything."""
        groups = np.flatnonzero(self._is_used(batch))
        step = aperiodic_step(max(int(self.sizes[groups].sum()) // rows, 1))
        drawn = self._rows_of(groups[::step])
        return drawn, np.full(len(drawn), float(step))

    def idle(self, data: Any) -> np.ndarray:
        return np.zeros(1, np.intp)  # Each group has an intercept of its own.

    # Its loss.

    def evaluate(
        self,
        batch: Batch,
        theta: np.ndarray,
        step: np.ndarray | None,
        request: Request,
        use_float32: bool,
    ) -> Evaluation:
        return self._read(batch, theta, step, request, None)

    def residuals(self, batch: Batch, theta: np.ndarray) -> np.ndarray:
        """Each row's chance of success in its group, less its outcome."""
        found = np.zeros(batch.shape.rows)
        self._read(batch, theta, None, GRADIENT, found)
        return found

    def _read(
        self,
        batch: Batch,
        theta: np.ndarray,
        step: np.ndarray | None,
        request: Request,
        residuals: np.ndarray | None,
    ) -> Evaluation:
        shape, size = batch.shape, batch.shape.n_features

        def read_shard(groups: tuple[int, int]) -> Evaluation:
            gradient = np.zeros(theta.shape)
            # It stays zero, since there is no intercept to centre on.
            first = np.zeros(theta.shape) if request.wants_first else None
            diagonal = np.zeros(theta.shape) if request.wants_diagonal else None
            gram = np.zeros((1, size, size)) if request.wants_hessian else None
            totals = GroupPass(batch, self.starts[groups[0] : groups[1] + 1]).read(
                theta,
                step,
                request.limit,
                gradient=gradient,
                diagonal=diagonal,
                gram=gram,
                residuals=residuals,
            )
            return Evaluation(*totals, gradient, first, diagonal, gram)

        time, numbers = shape.pass_time(False) + 2 * self.work, size
        if request.wants_hessian:
            time, numbers = time + self.work * shape.gram_time(False), size**2
        shards = shard_rows(len(self.sizes), time / 4, numbers, align=1)
        return map_reduce(read_shard, shards, batch.threads)

    @cached_property
    def _log_sets(self) -> np.ndarray:
        """The log of the number of ways to choose each group's successes."""
        logs = gammaln(np.arange(1.0, self.sizes.max(initial=0) + 2))
        return logs[self.sizes] - logs[self.successes] - logs[self.sizes - self.successes]

    def null_fit(self, data: Any) -> tuple[np.ndarray, float]:
        loss = float(np.einsum("g,g->", self._weights(data), self._log_sets))
        return np.zeros((data.shape.n_features, 1)), loss

    def reach(self) -> float:
        """Two sets of successes differ in at most twice the rows that are chosen."""
        return math.sqrt(2 * self.chosen.max(initial=1))

    def unit_scores(self, batch: Batch, theta: np.ndarray) -> Batch:
        design, used = batch.design, np.flatnonzero(self.chosen)
        entries = self.residuals(batch, theta), np.arange(design.n_rows), self.starts
        adder = sparse.csr_array(entries)[used]
        rest = design.sparse and Sparse.of(adder @ design.sparse.to_csr())
        totals = Design(len(used), (adder @ design.dense_columns(),), rest)
        return batch.as_units(totals, self.firsts[used])

    # Its pairs.

    def _live(self, batch: Batch) -> np.ndarray:
        return self._is_used(batch).repeat(self.sizes)

    def _signs(self) -> np.ndarray:
        return 2.0 * self.labels - 1

    def _rivals(self, scores: np.ndarray) -> np.ndarray:
        """For each row, that of the other outcome which it leads by least."""
        # Within each group: the failures from the lowest up, and then the successes.
        order = np.lexsort((scores, self.labels, self.unit_of_rows()))
        turns = (self.starts[1:] - self.successes).repeat(self.sizes)
        return order.take(turns - self.labels, mode="clip")

    def margins(self, batch: Batch, theta: np.ndarray) -> np.ndarray:
        scores = batch.scores(theta)[:, 0]
        return (self._signs() * (scores - scores[self._rivals(scores)]))[:, None]

    def gains(self, batch: Batch, direction: np.ndarray) -> np.ndarray:
        """From differences of rows, in which all that a group shares has cancelled exactly."""
        direction = np.vstack([[0], direction[1:]])
        rivals = self._rivals(batch.design.apply(direction, threads=batch.threads)[0][:, 0])
        leads = _differences(batch, np.arange(len(rivals)), rivals)
        gains = self._signs()[:, None] * leads.apply(direction, threads=batch.threads)[0]
        gains = beyond_rounding(gains, sizes_of_terms(leads, direction, batch.threads))
        return np.where(self._live(batch)[:, None], gains, 0)

    def saturated(self, batch: Batch, theta: np.ndarray, level: float) -> np.ndarray:
        chances = abs(self.residuals(batch, theta))
        if batch.weights is not None:
            chances *= batch.weights
        return ((chances <= level) & self._live(batch))[:, None]

    def without(self, batch: Batch, pairs: np.ndarray) -> Batch:
        """Those rows go last, each as a group of its own."""
        is_out, groups = pairs[:, 0], self.unit_of_rows()
        groups[is_out] = len(self.sizes) + np.arange(np.count_nonzero(is_out))
        order = is_out.argsort(kind="stable")
        moved = batch.changed(family=BINARY).take(order)
        return moved.changed(family=_of_runs(groups[order], moved.labels))

    def ties(self, batch: Batch, excused: np.ndarray | None) -> Batch:
        """Each row that stays level, less the one before it in its group."""
        is_level = self._live(batch) if excused is None else self._live(batch) & ~excused[:, 0]
        rows = np.flatnonzero(is_level)
        follows = np.flatnonzero(np.diff(self.starts.searchsorted(rows, "right")) == 0)
        # One more row, of no weight, saves the ties from being empty.
        design = _differences(batch, np.append(rows[follows + 1], 0), np.append(rows[follows], 0))
        weights = np.append(np.ones(len(follows)), 0)
        return batch.flat(
            design=design, weights=weights, class_weights=np.array([weights.sum(), 0])
        )

    def rank_rows(self, batch: Batch) -> Batch:
        return self.ties(batch, None)

    def margin_rows(self, batch: Batch, pairs: np.ndarray) -> Any:
        """Each of those rows against one that stays level, or if none does, against every rival."""
        is_suspect, groups = pairs[:, 0], self.unit_of_rows()
        anchors = np.full(len(self.sizes), -1)
        level = np.flatnonzero(self._live(batch) & ~is_suspect)
        anchors[groups[level]] = level
        anchored = np.flatnonzero(is_suspect & (anchors[groups] >= 0))

        is_loose = is_suspect & (anchors[groups] < 0)
        members = (np.flatnonzero(is_loose & (self.labels == outcome)) for outcome in (1, 0))
        size = len(groups), len(self.sizes)
        successes, failures = (
            sparse.csr_array((np.ones(len(rows), bool), (rows, groups[rows])), size)
            for rows in members
        )
        rivalry = (successes @ failures.T).tocoo()
        rows = np.append(anchored, rivalry.row)
        leads = _differences(batch, rows, np.append(anchors[groups[anchored]], rivalry.col))
        return sparse.diags_array(self._signs()[rows]) @ leads.to_csr()

    # Its results.

    def fitted_logs(self, batch: Batch, theta: np.ndarray) -> np.ndarray:
        """Given each group's own number of successes."""
        wrong = abs(self.residuals(batch, theta))
        with np.errstate(divide="ignore"):
            logs = np.column_stack([np.log1p(-wrong.clip(max=1)), np.log(wrong)])
        return np.where(self.labels[:, None] == 0, logs, logs[:, ::-1])

    def held_out_loglik(self, batch: Batch, theta: np.ndarray) -> float:
        """For each group that tells anything."""
        total = np.sum(self._weights(batch) * (self.chosen > 0))
        return -self._read(batch, theta, None, GRADIENT, None).loss / (total or math.nan)

    def held_out_accuracy(self, batch: Batch, theta: np.ndarray) -> float:
        """The share of those groups whose successes have the highest scores."""
        is_right = np.minimum.reduceat(self.margins(batch, theta)[:, 0], self.firsts) > 0
        weights = self._weights(batch) * (self.chosen > 0)
        return float(np.sum(weights * is_right) / (weights.sum() or math.nan))

    def report(self, model: Any, findings: Any) -> None:
        """Groups whose outcome never varies count as dropped."""
        weights = self._weights(findings.problem.data)
        dropped = int(self.sizes[(self.chosen == 0) & (weights > 0)].sum())
        findings.drop_rows(model, dropped, float(np.sum(weights * (self.chosen > 0) * self.sizes)))


def _of_runs(groups: np.ndarray, labels: np.ndarray) -> Conditional:
    starts = np.append(np.flatnonzero(np.diff(groups, prepend=-1)), len(groups))
    return Conditional(starts, labels)


def _differences(batch: Batch, rows: np.ndarray, others: np.ndarray) -> Design:
    """Its intercept's column is still 1, and is idle."""
    first, second = (batch.design.take(own, batch.threads) for own in (rows, others))
    panels: tuple[np.ndarray, ...] = ()
    if first.n_dense:
        panels = (first.dense_columns()[:, 1:] - second.dense_columns()[:, 1:],)
    rest = first.sparse and Sparse.of(first.sparse.to_csr().astype(float) - second.sparse.to_csr())
    return Design(len(rows), panels, rest)
