"""The result of many fits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal

import numpy as np

from .._data.matrices import as_numbers, is_sparse, is_table, refuse_values
from .._data.schema import Schema
from .._data.stacks import order_by_group, split_groups
from .._data.targets import encode, require_finite
from .._kernels.predict import Output
from .._objective.memory import require_memory
from .._solvers.control import Iteration
from .model import Model
from .prediction import Unseen, link, read_rows
from .record import Inference


@dataclass(eq=False, repr=False)
class Models(Sequence[Model]):
    """Arrays with a leading axis of models. `[i]` is a `Model`, without its history's figures.

    Attributes
    ----------
    coef : (B, rows of a model's `coef`, features)
    status : as in `Model`, or "one_class" (infinite intercepts), or "invalid" (all NaN)
    groups : each model's group, in sorted order, or None
    gap : as in `Model`, and NaN where the status is "one_class" or "invalid"
    aliased, separating : {model: those of its features}, for the models that have any
    """

    coef: np.ndarray
    intercept: np.ndarray
    classes: np.ndarray
    status: np.ndarray
    objective: np.ndarray
    gap: np.ndarray
    n_iter: np.ndarray
    n_passes: np.ndarray
    groups: np.ndarray | None
    aliased: dict[int, tuple[str, ...]]
    separating: dict[int, tuple[str, ...]]
    _schema: Schema
    _method: Inference  # What all the models share.
    _totals: np.ndarray  # Each one's total weight and log-likelihood, unless it has its own record.
    _records: dict[int, Inference]

    @classmethod
    def blank(
        cls, count: int, schema: Schema, classes: np.ndarray, method: Inference, groups: Any
    ) -> Models:
        shape = count, 1 if len(classes) == 2 else len(classes), len(schema.features)
        return cls(
            np.full(shape, np.nan), np.full(shape[:2], np.nan), classes,
            np.full(count, "invalid", "U9"), np.full(count, np.nan), np.full(count, np.nan),
            np.zeros(count, int), np.zeros(count, int), groups, {}, {}, schema, method,
            np.full((count, 2), np.nan), {},
        )  # fmt: skip

    def put(self, index: int, model: Model) -> None:
        for name in ("coef", "intercept", "status", "objective", "gap", "n_iter", "n_passes"):
            getattr(self, name)[index] = getattr(model, name)
        self._records[index] = model._inference
        if model.aliased:
            self.aliased[index] = model.aliased
        if model.separating:
            self.separating[index] = model.separating

    def put_converged(
        self, indices: np.ndarray, coef: np.ndarray, intercept: np.ndarray, figures: np.ndarray
    ) -> None:
        """`figures` has the columns objective, gap, iterations, passes, weight and loglik."""
        self.coef[indices], self.intercept[indices], self.status[indices] = (
            coef,
            intercept,
            "converged",
        )
        self.objective[indices], self.gap[indices] = figures.T[:2]
        self.n_iter[indices], self.n_passes[indices] = figures.T[2:4]
        self._totals[indices] = figures[:, 4:]

    def put_one_class(self, index: int, class_weights: np.ndarray) -> None:
        self.status[index] = "one_class"
        if class_weights.any():
            logs = np.where(class_weights > 0, 0, -np.inf)
            self.coef[index], self.objective[index] = 0, 0
            self.intercept[index] = logs[1] - logs[0] if len(logs) == 2 else logs

    def __len__(self) -> int:
        return len(self.coef)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        i = range(len(self))[index]
        weight, loglik = self._totals[i].tolist()
        history = (Iteration(math.nan, math.nan, 0),) * int(self.n_iter[i])
        return Model(
            self.coef[i].copy(), self.intercept[i].copy(), self.classes, str(self.status[i]),
            float(self.objective[i]), float(self.gap[i]), int(self.n_passes[i]), history,
            self.aliased.get(i, ()), self.separating.get(i, ()), self._schema, None,
            self._records.get(i) or self._method._replace(total_weight=weight, loglik=loglik),
        )  # fmt: skip

    def __repr__(self) -> str:
        return f"<fastlogit.Models: {len(self):,} models, {self.converged.sum():,} converged>"

    @property
    def converged(self) -> np.ndarray:
        return self.status == "converged"

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self._schema.feature_names()

    def decision_function(
        self, X: Any, groups: Any = None, offset: Any = None, *, unseen: Unseen = "error"
    ) -> np.ndarray:
        """Every model's scores for an (n, p) X, or each one's for its part of a (B, n, p) X.

        With `groups`, each row is scored by its own group's model, and there is no axis of models.
        """
        scores = self._scores(X, groups, offset, unseen)
        return scores[..., 0] if scores.shape[-1] == 1 else scores

    def predict_proba(
        self, X: Any, groups: Any = None, offset: Any = None, *, unseen: Unseen = "error"
    ) -> np.ndarray:
        """(B, n, K) probabilities, or (n, K) with `groups`."""
        return link(self._scores(X, groups, offset, unseen), Output.PROBABILITIES)

    def predict_log_proba(
        self, X: Any, groups: Any = None, offset: Any = None, *, unseen: Unseen = "error"
    ) -> np.ndarray:
        return link(self._scores(X, groups, offset, unseen), Output.LOG_PROBABILITIES)

    def predict(
        self, X: Any, groups: Any = None, offset: Any = None, *, unseen: Unseen = "error"
    ) -> np.ndarray:
        """(B, n) labels, or (n,) with `groups`. Those of invalid models are masked."""
        scores = self._scores(X, groups, offset, unseen)
        labels = self.classes.take(link(scores, Output.CLASSES))
        unknown = np.isnan(scores[..., 0])
        return np.ma.masked_array(labels, unknown) if unknown.any() else labels

    def _scores(self, X: Any, groups: Any, offset: Any, unseen: Unseen) -> np.ndarray:
        X, groups = split_groups(X, groups)
        count, n_scores, _ = self.coef.shape
        rows = None
        if not (is_sparse(X) or is_table(X)) and np.ndim(X) == 3:
            X = as_numbers(X, "X")
            if len(X) != count or groups is not None:
                raise ValueError(f"A stacked X needs {count} entries and no groups, not {len(X)}.")
            rows, X = X.shape[1], X.reshape(-1, X.shape[2])
        # Intercepts are added last, because they are not all finite.
        slopes = np.nan_to_num(self.coef).reshape(count * n_scores, -1)
        design, thetas = read_rows(self._schema, slopes, np.zeros(len(slopes)), X, unseen)
        if rows is not None:
            by_model = thetas[1:].reshape(-1, count, n_scores).swapaxes(0, 1)
            with np.errstate(all="ignore"):
                scores = X.reshape(count, rows, X.shape[1]) @ by_model
            is_finite, intercepts = np.isfinite(scores).all(), self.intercept[:, None]
        elif groups is None:
            require_memory(24.0 * design.n_rows * len(slopes), "The result", "Predict in batches.")
            scores, is_finite = design.apply(thetas)
            scores = scores.reshape(-1, count, n_scores).swapaxes(0, 1)
            intercepts = self.intercept[:, None]
        else:
            owners = self._owners(groups, design.n_rows)
            scores = _scores_by_owner(design, thetas.reshape(-1, count, n_scores), owners)
            is_finite, intercepts = np.isfinite(scores).all(), self.intercept[owners]
        if not is_finite:
            refuse_values(design, self._schema)
        scores = scores + intercepts
        if offset is not None:
            require_finite(offset := as_numbers(offset, "offset"), "offset")
            offset = offset[..., None] if n_scores == 1 else offset
            if offset.shape not in (scores.shape, scores.shape[-2:]):
                raise ValueError(f"offset must fit scores of shape {scores.shape}.")
            scores += offset
        return scores

    def _owners(self, groups: Any, n_rows: int) -> np.ndarray:
        if self.groups is None:
            raise ValueError("groups was given, but these models were not fitted by group.")
        distinct, codes, _ = encode(groups, "groups", n_rows)
        index = {group: i for i, group in enumerate(self.groups.tolist())}
        if unknown := [group for group in distinct.tolist() if group not in index]:
            raise ValueError(f"groups has {unknown[0]!r}, for which there is no model.")
        return np.array([index[group] for group in distinct.tolist()], np.intp)[codes]

    def to_frame(self, backend: Literal["pandas", "polars", "pyarrow"] = "pandas") -> Any:
        """A row for each model, or each model and class."""
        count, n_scores, _ = self.coef.shape
        key = {"model": np.arange(count)} if self.groups is None else {"group": self.groups}
        columns = {
            name: np.repeat(values, n_scores)
            for name, values in (key | {"status": self.status, "objective": self.objective}).items()
        }
        if n_scores > 1:
            columns["class"] = np.tile(self.classes, count)
        columns["intercept"] = self.intercept.ravel()
        for name, values in zip(
            self.feature_names, self.coef.reshape(count * n_scores, -1).T, strict=True
        ):
            while name in columns:
                name += "_"
            columns[name] = values
        import narwhals.stable.v2 as nw

        return nw.from_dict(columns, backend=backend).to_native()

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file for `fastlogit.load`."""
        from .archive import describe, write_archive

        write_archive(path, "models", describe(self))


def _scores_by_owner(design: Any, thetas: np.ndarray, owners: np.ndarray) -> np.ndarray:
    order = order_by_group(owners) if len(owners) else None
    ordered = design if order is None else design.take(order)
    scores, first = np.empty((len(owners), thetas.shape[2])), 0
    for owner, size in enumerate(np.bincount(owners).tolist()):
        if size:
            rows, first = slice(first, first + size), first + size
            part = ordered.take(rows).apply(np.ascontiguousarray(thetas[:, owner]))[0]
            scores[rows if order is None else order[rows]] = part
    return scores
