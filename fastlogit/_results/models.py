"""The result of many fits."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .._data.arrays import as_numbers
from .._data.labels import encode_groups
from .._data.matrices import refuse_values
from .._data.memory import require_memory
from .._data.messages import listed
from .._data.schema import Schema
from .._data.stacks import order_by_group
from .._data.targets import read_offset, require_finite
from .._data.values import is_lazy, is_records, is_sparse, is_table
from .._kernels.predict import Output
from .._objective.registry import find_family, model_class
from .._solvers.control import Iteration
from .coefficients import blank, some_models
from .model import Model
from .prediction import (
    NEEDS_OFFSET,
    Unseen,
    link,
    link_of_family,
    read_rows,
    report_absent,
    working_terms,
    working_thresholds,
)
from .ranking import top_scores
from .record import Errors, Inference, Unidentified
from .summary import two_sided

if TYPE_CHECKING:
    from .archive import File

STACKED = ("coef", "intercept", "thresholds", "status", "objective", "gap", "n_iter", "n_passes")


@dataclass(eq=False, repr=False)
class Models(Sequence[Model]):
    """Arrays with a leading axis of models. `[i]` is a `Model`, without its history's figures.

    Attributes
    ----------
    coef : (B, rows of a model's `coef`, features)
        A coefficient or intercept that a model's own rows do not identify is NaN.
        With `store="sparse"` it is a CSR matrix, whose rows are the first two axes.
    status : as in `Model`, or "one_class" (infinite intercepts), or "invalid" (all NaN)
    groups : each model's group, in sorted order, or its label's name, or None
    gap : as in `Model`, and NaN where the status is "one_class" or "invalid"
    aliased, separating : {model: those of its features}, for the models that have any
    thresholds : (B, those of a model). A level that a model's rows lack has no width.
    n_dropped : each model's rows that `missing="drop"` left out
    """

    coef: Any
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
    n_dropped: np.ndarray
    thresholds: np.ndarray
    _unidentified: Unidentified | None = None
    _errors: Errors | None = None
    _group_names: tuple[str, ...] = ()  # Where each group is a tuple of several columns' values.

    @classmethod
    def blank(
        cls,
        count: int,
        schema: Schema,
        classes: np.ndarray,
        method: Inference,
        groups: Any,
        store: str = "float64",
    ) -> Models:
        family = find_family(method.family)
        shape = count, family.of(len(classes)).n_scores, len(schema.features)
        return cls(
            coef=blank(shape, store),
            intercept=np.full(shape[:2], np.nan),
            thresholds=np.full((count, len(classes) - 1 if family.is_ordered else 0), np.nan),
            classes=classes,
            status=np.full(count, "invalid", "U9"),
            objective=np.full(count, np.nan),
            gap=np.full(count, np.nan),
            n_iter=np.zeros(count, int),
            n_passes=np.zeros(count, int),
            n_dropped=np.zeros(count, int),
            groups=groups,
            aliased={},
            separating={},
            _schema=schema,
            _method=method,
            _totals=np.full((count, 2), np.nan),
            _records={},
        )

    def put(self, index: int, model: Model) -> None:
        for name in STACKED:
            getattr(self, name)[index] = getattr(model, name)
        self._records[index] = model._inference
        if model.aliased:
            self.aliased[index] = model.aliased
        if model.separating:
            self.separating[index] = model.separating

    def hide(self, is_unknown: np.ndarray, is_absent: np.ndarray) -> None:
        """Makes the (models, terms) in `is_unknown` NaN. Predictions keep their values.

        Any thresholds take the intercept's place.
        """
        terms = self._terms()
        terms[..., 1:] *= ~self._schema.to_features(
            np.pad(is_absent, ((0, 0), (self._schema.n_numeric, 0)))
        )[:, None]
        self._unidentified = Unidentified(terms, is_absent, self.thresholds.copy())
        constants = self.thresholds if self.thresholds.size else self.intercept
        constants[is_unknown[:, 0]] = np.nan
        if is_sparse(self.coef):
            blanks = np.where(is_unknown[:, 1:], np.nan, 0).repeat(terms.shape[1], axis=0)
            self.coef = self.coef + type(self.coef)(blanks)
        else:
            self.coef.swapaxes(1, 2)[is_unknown[:, 1:]] = np.nan
        for index in np.flatnonzero(is_unknown.any(axis=1)).tolist():
            if (covariance := self._record(index).covariance) is not None:
                hidden = np.tile(is_unknown[index], terms.shape[1])
                covariance[hidden] = covariance[:, hidden] = np.nan

    def reserve_errors(self, kind: str | None, is_sample: bool) -> None:
        count, size = len(self), self.intercept.shape[1] * (1 + self._schema.n_features)
        sampled = np.zeros(count, int) if is_sample else None
        null, saturated = np.full((2, count), np.nan)
        # Models that are not converged here have records of their own, or are NaN throughout.
        self._errors = Errors(np.zeros((count, size, size)), null, saturated, sampled)
        self._method = self._method._replace(errors=kind)

    def put_converged(
        self,
        indices: np.ndarray,
        coef: np.ndarray,
        intercept: np.ndarray,
        figures: Mapping[str, np.ndarray],
        covariances: np.ndarray | None = None,
    ) -> None:
        self.coef[indices], self.intercept[indices] = coef, intercept
        self.status[indices] = "converged"
        for name in ("objective", "gap", "n_iter", "n_passes"):
            getattr(self, name)[indices] = figures[name]
        self._totals[indices, 0], self._totals[indices, 1] = figures["weight"], figures["loglik"]
        if (errors := self._errors) is not None:
            errors.covariance[indices] = covariances
            errors.loglik_null[indices] = figures["loglik_null"]
            errors.loglik_saturated[indices] = figures["loglik_saturated"]
            if errors.n_sampled is not None:
                errors.n_sampled[indices] = figures["n_rows"]

    def put_one_class(self, index: int, class_weights: np.ndarray) -> None:
        self.status[index] = "one_class"
        if not class_weights.any():
            return
        logs = np.where(class_weights > 0, 0, -np.inf)
        self.coef[index], self.objective[index] = 0, 0
        if self.thresholds.shape[1]:
            is_above = class_weights.cumsum()[:-1] > 0
            self.intercept[index], self.thresholds[index] = 0, np.where(is_above, np.inf, -np.inf)
        else:
            self.intercept[index] = logs[1] - logs[0] if len(logs) == 2 else logs

    def __len__(self) -> int:
        return len(self.status)

    def _coef(self, models: slice = slice(None)) -> np.ndarray:
        return some_models(self.coef, self.intercept.shape[1], models)

    def _terms(self) -> np.ndarray:
        return np.concatenate([self.intercept[..., None], self._coef()], axis=2)

    def _working_terms(self, models: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        hidden = self._unidentified and Unidentified(*(own[models] for own in self._unidentified))
        return working_terms(self._coef(models), self.intercept[models], hidden)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        i = range(len(self))[index]
        history = (Iteration(math.nan, math.nan, 0),) * int(self.n_iter[i])
        return (model_class(self._method.family) or Model)(
            coef=self._coef(slice(i, i + 1))[0].copy(),
            intercept=self.intercept[i].copy(),
            thresholds=self.thresholds[i].copy(),
            classes=self.classes,
            status=str(self.status[i]),
            objective=float(self.objective[i]),
            gap=float(self.gap[i]),
            n_passes=int(self.n_passes[i]),
            history=history,
            aliased=self.aliased.get(i, ()),
            separating=self.separating.get(i, ()),
            n_dropped=int(self.n_dropped[i]),
            _schema=self._schema,
            _inference=self._record(i),
            _unidentified=self._unidentified
            and Unidentified(*(own[i] for own in self._unidentified)),
        )

    def _record(self, index: int) -> Inference:
        if index in self._records:
            return self._records[index]
        weight, loglik = self._totals[index].tolist()
        record = self._method._replace(total_weight=weight, loglik=loglik)
        if self._errors is None or self.status[index] != "converged":
            return record
        parts = {
            name: own[index] for name, own in self._errors._asdict().items() if own is not None
        }
        return record._replace(**{k: own if own.ndim else own.item() for k, own in parts.items()})

    def group(self, label: Any) -> Model:
        """The model of a group, or of a named label. A group of several columns is a tuple."""
        if self.groups is None:
            raise ValueError("These models were not fitted by group or by named labels.")
        if label not in self._places:
            known = listed([*map(repr, self._places)], 3)
            raise KeyError(f"There is no model for {label!r}, only for {known}.")
        return self[self._places[label]]

    @cached_property
    def _places(self) -> dict[Any, int]:
        assert self.groups is not None
        places = {group: i for i, group in enumerate(self.groups.tolist())}
        is_time = self.groups.dtype.kind in "Mm"  # `tolist` turns those into other types.
        return places | ({group: i for i, group in enumerate(self.groups)} if is_time else {})

    @property
    def std_error(self) -> np.ndarray:
        """(B, rows of `coef`, 1 + features), the intercept first. NaN without a `covariance`."""
        shape = *self.intercept.shape, 1 + self._schema.n_features
        variances = np.full((shape[0], shape[1] * shape[2]), np.nan)
        if self._errors is not None:
            variances[self.converged] = self._errors.covariance.diagonal(0, 1, 2)[self.converged]
        for index, record in self._records.items():
            variances[index] = np.nan if record.covariance is None else record.covariance.diagonal()
        return np.sqrt(np.maximum(variances, 0)).reshape(shape)

    @property
    def p_value(self) -> np.ndarray:
        """Of two-sided Wald tests, shaped like `std_error`. Classes are against the reference."""
        terms = self._terms()
        with np.errstate(all="ignore"):
            if terms.shape[1] > 1:
                reference = self._method.reference
                terms = terms - terms[:, [-1 if reference is None else reference]]
            return two_sided(terms / self.std_error)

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
        return self._apply(X, groups, offset, unseen, Output.SCORES)

    def predict_proba(
        self, X: Any, groups: Any = None, offset: Any = None, *, unseen: Unseen = "error"
    ) -> np.ndarray:
        """(B, n, K) probabilities, or (n, K) with `groups`."""
        return self._apply(X, groups, offset, unseen, Output.PROBABILITIES)

    def predict_log_proba(
        self, X: Any, groups: Any = None, offset: Any = None, *, unseen: Unseen = "error"
    ) -> np.ndarray:
        return self._apply(X, groups, offset, unseen, Output.LOG_PROBABILITIES)

    def predict(
        self, X: Any, groups: Any = None, offset: Any = None, *, unseen: Unseen = "error"
    ) -> np.ndarray:
        """(B, n) labels, or (n,) with `groups`. Those of invalid models are masked."""
        return self._apply(X, groups, offset, unseen, Output.CLASSES)

    def predict_top(
        self, X: Any, k: int = 5, offset: Any = None, *, unseen: Unseen = "error"
    ) -> tuple[np.ndarray, np.ndarray]:
        """(labels, probabilities), each (n, k): the binary models that score each row highest.

        A label is a model's name in `groups`, or else its index. The likeliest comes first.
        It never holds the scores of all the rows under all the models.
        """
        usable = int(np.count_nonzero(self.status != "invalid"))
        if len(self.classes) > 2 or self._method.family != "logit":
            raise ValueError(
                "predict_top ranks binary models, and these have more classes or levels."
            )
        if not (isinstance(k, Integral) and 1 <= k <= usable):
            raise ValueError(f"k must be a whole number from 1 to {usable:,}, not {k!r}.")
        if offset is None and self._method.has_offset:
            raise ValueError(NEEDS_OFFSET)
        design, per_row = read_rows(self._schema, X, {"offset": offset}, unseen)
        if self._unidentified is not None:
            report_absent(design, self._schema, self._unidentified.is_absent, unseen)
        offset = read_offset(per_row["offset"], design.n_rows, 1)
        places, scores = top_scores(design, self._schema, self._working_terms, len(self), k)
        scores += 0 if offset is None else offset
        labels = places if self.groups is None else self.groups[places]
        return labels, link(scores[..., None], Output.PROBABILITIES)[..., 1].copy()

    def _apply(self, X: Any, groups: Any, offset: Any, unseen: Unseen, output: Output) -> Any:
        if offset is None and self._method.has_offset:
            raise ValueError(NEEDS_OFFSET)
        if groups is not None and is_lazy(X):
            from .lazy import predict_lazily

            predict = partial(
                self._apply, groups=groups, offset=offset, unseen=unseen, output=output
            )
            return predict_lazily(
                predict,
                X,
                self._schema,
                self.classes,
                output,
                [groups, offset],
                is_ordered=self.thresholds.size > 0,
            )
        scores, owners = self._scores(X, groups, offset, unseen)
        if output == Output.SCORES:
            return scores[..., 0] if scores.shape[-1] == 1 else scores
        found = self._link(scores, owners, output)
        if output != Output.CLASSES:
            return found
        labels, unknown = self.classes.take(found), np.isnan(scores[..., 0])
        return np.ma.masked_array(labels, unknown) if unknown.any() else labels

    def _link(self, scores: np.ndarray, owners: np.ndarray | None, output: Output) -> np.ndarray:
        if (family := self._method.family) == "logit":
            return link(scores, output)
        of_family = partial(link_of_family, family, n_classes=len(self.classes), output=output)
        thresholds = working_thresholds(self.thresholds, self._unidentified)
        if owners is not None:
            return of_family(scores[:, 0], thresholds[owners])
        require_memory(16.0 * scores.size * len(self.classes), "The result", "Predict in batches.")
        return np.array([*map(of_family, scores[..., 0], thresholds)])

    def _scores(
        self, X: Any, groups: Any, offset: Any, unseen: Unseen
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """And with `groups`, each row's model."""
        (count, n_scores), n_features = self.intercept.shape, self._schema.n_features
        rows = None
        if not (is_sparse(X) or is_table(X) or is_records(X)) and np.ndim(X) == 3:
            X = as_numbers(X, "X")
            if len(X) != count or groups is not None:
                raise ValueError(f"A stacked X needs {count} entries and no groups, not {len(X)}.")
            rows, X = X.shape[1], X.reshape(count * X.shape[1], X.shape[2])
        design, per_row = read_rows(self._schema, X, {"groups": groups, "offset": offset}, unseen)
        groups, offset = per_row.values()
        owners = None if groups is None else self._owners(groups, design.n_rows)
        if self._unidentified is not None:
            report_absent(design, self._schema, self._unidentified.is_absent, unseen, owners)
        # Intercepts are added last, because they are not all finite.
        coef, intercept = self._working_terms()
        slopes = np.nan_to_num(coef).reshape(count * n_scores, n_features)
        thetas = self._schema.to_theta(slopes, np.zeros(len(slopes)), design.n_columns)
        if rows is not None:
            by_model = thetas[1:].reshape(-1, count, n_scores).swapaxes(0, 1)
            with np.errstate(all="ignore"):
                scores = X.reshape(count, rows, X.shape[1]) @ by_model
            is_finite, intercepts = np.isfinite(scores).all(), intercept[:, None]
        elif owners is None:
            require_memory(24.0 * design.n_rows * len(slopes), "The result", "Predict in batches.")
            scores, is_finite = design.apply(thetas)
            scores = scores.reshape(-1, count, n_scores).swapaxes(0, 1)
            intercepts = intercept[:, None]
        else:
            scores = _scores_by_owner(design, thetas.reshape(-1, count, n_scores), owners)
            is_finite, intercepts = np.isfinite(scores).all(), intercept[owners]
        if not is_finite:
            refuse_values(design, self._schema)
        scores = scores + intercepts
        if offset is not None:
            require_finite(offset := as_numbers(offset, "offset"), "offset")
            offset = offset[..., None] if n_scores == 1 and offset.ndim else offset
            if offset.shape not in (scores.shape, scores.shape[-2:], ()):
                raise ValueError(f"offset must fit scores of shape {scores.shape}.")
            scores += offset
        return scores, owners

    def _owners(self, groups: Any, n_rows: int) -> np.ndarray:
        if self.groups is None:
            raise ValueError("groups was given, but these models were not fitted by group.")
        distinct, codes, *_ = encode_groups(groups, "groups", n_rows)
        index = self._places
        if unknown := [group for group in distinct.tolist() if group not in index]:
            known = listed([*map(repr, index)], 3)
            raise ValueError(
                f"groups has {unknown[0]!r}, for which there is no model: only {known}."
            )
        return np.array([index[group] for group in distinct.tolist()], np.intp)[codes]

    def to_frame(self, backend: Literal["pandas", "polars", "pyarrow"] = "pandas") -> Any:
        """A row for each model, or each model and class."""
        (count, n_scores), n_features = self.intercept.shape, self._schema.n_features
        key = {"model": np.arange(count)} if self.groups is None else {"group": self.groups}
        if self._group_names:
            parts = map(np.array, zip(*key["group"], strict=True))
            key = dict(zip(self._group_names, parts, strict=True))
        columns = {
            name: np.repeat(values, n_scores)
            for name, values in (key | {"status": self.status, "objective": self.objective}).items()
        }
        if n_scores > 1:
            columns["class"] = np.tile(self.classes, count)
        if self.thresholds.shape[1]:
            names = (f"{low}|{high}" for low, high in pairwise(self.classes))
            columns |= dict(zip(names, self.thresholds.T, strict=True))
        else:
            columns["intercept"] = self.intercept.ravel()
        for name, values in zip(
            self.feature_names, self._coef().reshape(count * n_scores, n_features).T, strict=True
        ):
            while name in columns:
                name += "_"
            columns[name] = values
        import narwhals.stable.v2 as nw

        return nw.from_dict(columns, backend=backend).to_native()

    def save(self, path: File) -> None:
        """Write to a path or a binary file, for `fastlogit.load`."""
        from .archive import describe, write_archive

        content = describe(self)
        if is_sparse(coef := self.coef):
            content["coef"] = {"values": coef.data, "columns": coef.indices, "starts": coef.indptr}
        write_archive(path, "models", content)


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
