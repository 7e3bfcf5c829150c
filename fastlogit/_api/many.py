"""Many fits at once."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core import tuning
from .._data.inputs import pair_rows
from .._data.messages import BadValueError, listed, require_choice, warn
from .._data.stacks import ROWS, Stack, read_stack
from .._results.coefficients import STORES, finished
from .._results.models import Models
from ..exceptions import RankWarning, SeparationWarning
from .fitting import fit_quietly
from .identification import hide_unidentified
from .many_job import Job
from .many_labels import can_share_reads, fit_together
from .many_small import can_compile, fit_compiled
from .options import Options
from .posing import is_in_batches, read_data
from .progress import progress_bar
from .refusals import require_support
from .reporting import advising_on_missing

FLOAT64_COST = 2  # Of a Newton iteration, beside its nominal time.
SMALL_AMONG_MANY = 4  # Times `tuning.SMALL`: compiled models also run side by side on threads.
NAMED_MODELS = 5  # For each cause in the warning.


@advising_on_missing
def fit_many(
    X: Any,
    y: Any,
    groups: Any = None,
    weights: ArrayLike | None = None,
    *,
    sampling_weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    store: str = "float64",
    **options: Any,
) -> Models:
    """Fit one model for each group of rows, or for each entry along a leading axis.

    A model that cannot be fitted gets its own `status`, and never spoils the others.

    Parameters
    ----------
    X : (n, p) as in `fit`, shared by all models, or an array of shape (B, n, p)
    y, weights, sampling_weights : (n,) or (B, n)
        Many labels may also be a table or a sparse matrix, with a column for each.
    groups : (n,) labels, or the names of one or more columns of X. Each distinct one gets a model.
    offset : as in `fit`, with or without the leading axis
    store : how `coef` is held: "float64", "float32", or "sparse" for the zeros that L1 leaves
    clusters, **options : as in `fit`. `family` may be "ordinal".
    """
    require_choice("store", store, tuple(STORES))
    settings = Options.of(options, "fit_many")
    per_row = {
        "y": y,
        "weights": weights,
        "sampling_weights": sampling_weights,
        "offset": offset,
        "clusters": clusters,
        "groups": groups,
    }
    if is_in_batches(X, y):
        raise TypeError("fit_many needs its rows in memory.")
    absorbed = []
    if isinstance(X, str):
        X, per_row = read_data(X, per_row, settings), pair_rows(y, {"groups": groups})[0]
        absorbed = X.schema.absorbed_names
    require_support(settings, absorbed=absorbed, as_many=True)
    stack = read_stack(
        X,
        per_row,
        missing=settings.missing,
        reference=settings.reference,
        threads=settings.threads,
        family=settings.family_type,
    )
    settings.settle_covariance(stack.weighting, clusters is not None)
    return fit_stack(stack, settings, store)


def fit_stack(stack: Stack, options: Options, store: str = "float64") -> Models:
    with progress_bar(options.progress, "model", len(stack.places)) as advance:
        models = _fit_all(Job(stack, options.but(progress=False), store, advance))
    _report(models, options)
    return models


def _fit_all(job: Job) -> Models:
    """The accelerators take the models that suit them, and `fit`'s pipeline takes the rest."""
    stack, models = job.stack, job.models
    is_pending = ~stack.is_invalid
    job.advance(int(stack.is_invalid.sum()))
    fixed_time = job.shape.but(rows=0).newton_time()
    row_time = job.shape.but(rows=1).newton_time() - fixed_time
    times = FLOAT64_COST * (fixed_time + row_time * stack.places[:, ROWS])
    is_small = times < SMALL_AMONG_MANY * tuning.SMALL
    small = np.flatnonzero(is_pending & is_small)
    if len(small) and can_compile(job):  # Its solver holds a whole Hessian.
        is_pending[small] = fit_compiled(job, small, times[small])
    # Models that share their reads have the same rows, and so are all small or all large.
    if is_pending.sum() > 1 and not is_small[0] and can_share_reads(job):
        is_pending[fit_together(job, np.flatnonzero(is_pending))] = False
    for index in np.flatnonzero(is_pending).tolist():
        if problem := job.problem(index):
            with suppress(BadValueError):  # Its status then stays "invalid".
                models.put(index, fit_quietly(problem, job.options).model)
        job.advance()
    models.coef = finished(models.coef)
    hide_unidentified(models, stack, job.penalty, job.problem)
    return models


def _report(models: Models, options: Options) -> None:
    """One warning for all the models."""
    causes = {
        "one_class": "have only one class",
        "invalid": 'have infinite values, or missing ones that missing="drop" leaves out',
        "separated": "are separated or lack a class, so have no finite optimum",
        "max_iter": "reached max_iter",
        "stalled": "stalled",
        "stopped": "were stopped",
    }
    if options.dialect.is_lenient:  # Bagging leaves classes out, and bad values are refused.
        del causes["one_class"], causes["invalid"]
    names = np.arange(len(models)) if models.groups is None else models.groups
    found = {cause: names[models.status == status] for status, cause in causes.items()}
    found["have aliased columns, or lack a level"] = names[sorted(models.aliased)]
    parts = [
        f"{len(some):,} {cause} ({listed(some, NAMED_MODELS)})"
        for cause, some in found.items()
        if len(some)
    ]
    if parts:
        is_separated = (models.status == "separated").any()
        category = SeparationWarning if is_separated else options.dialect.convergence_warning
        warn(
            f"Of {len(models):,} models, {'; '.join(parts)}. See `status`. The others are sound.",
            RankWarning if models.converged.all() else category,
        )
