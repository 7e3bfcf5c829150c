"""One small model for each of many candidate columns, or outcomes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.arrays import as_numbers
from .._data.candidates import is_iterator, read_blocks
from .._data.inputs import Inputs, drop_missing, pair_rows, require_some_rows, review_columns
from .._data.matrices import LARGEST_VALUE, read_design, refuse_values
from .._data.memory import require_memory
from .._data.messages import listed, require_choice, warn
from .._data.outcomes import read_outcomes
from .._data.targets import read_weights, require_finite, weighting_of
from .._objective.candidates import CandidateStatus, Test
from .._results.scan import Scan
from ..exceptions import RankWarning, SeparationWarning
from .options import Options
from .progress import progress_bar
from .refusals import require_support
from .reporting import advising_on_missing
from .scanner import COEF, GAP, HAS_FIRTH, STATISTIC, STATUS, STD_ERROR, FirthUse, N, Scanner

TESTS = {"wald": Test.WALD, "lr": Test.LIKELIHOOD_RATIO, "score": Test.SCORE}
STATUSES = {
    CandidateStatus.FITTED: "converged",
    CandidateStatus.SEPARATED: "separated",
    CandidateStatus.CONSTANT: "constant",
    CandidateStatus.ALIASED: "aliased",
    CandidateStatus.ONE_CLASS: "one_class",
    CandidateStatus.INVALID: "invalid",
    CandidateStatus.UNCONVERGED: "stalled",
}
BYTES_PER_CELL = 32.0  # Of the covariates: as given, standardised, and two working copies.
SQUARE_MATRICES = 10  # About as many Hessians and factors are held at once.
Found = tuple[np.ndarray, tuple[str, ...] | None]  # A block's findings, and its names.


@advising_on_missing
def scan(
    X: Any,
    y: Any,
    candidates: Any,
    *,
    test: str = "wald",
    firth: bool | str = "fallback",
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    reference: Any = None,
    missing: str = "error",
    missing_value: float | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Scan:
    """Fit and test a binary model for each candidate, each with an intercept and the covariates X.

    A row whose candidate or outcome is missing is left out of that model alone.

    Parameters
    ----------
    X : (n, p) as in `fit`, or None. With a formula, y is its table.
    y : (n,) labels, or several outcomes: (B, n), a table of them, or their columns' names in X
    candidates : (n, m) array, sparse matrix, table or Dask array, or an iterator of such blocks
    test : "wald", "lr" (likelihood ratio) or "score"
    firth : True, False, or "fallback" for Firth's method in the separated models only
    weights : (n,) frequencies
    offset : (n,) or (B, n)
    reference : the label that the odds are against, as in `fit`
    missing : "error", or "drop" to leave out the rows that lack a covariate, weight or offset
    missing_value : a number that marks a missing candidate, beside NaN. For int8 it is -127.
    threads, progress : as in `fit`
    """
    require_choice("test", test, tuple(TESTS))
    require_choice("firth", firth, tuple(use.value for use in FirthUse))
    if test == "score" and FirthUse(firth) == FirthUse.ALWAYS:
        raise ValueError('Firth\'s method has no score test. Use test="lr" with it.')
    Options(missing=missing, threads=threads)
    parsed = None
    if isinstance(X, str):
        from .._data.formula import reading

        parsed = reading.parse_for(X, y, {"weights": weights, "offset": offset})
        require_support(Options(), absorbed=parsed.absorbed, as_many=True)
        if not parsed.has_intercept:
            raise ValueError("A scan's models have an intercept, which its formula cannot remove.")
        X, y, parsed.responses = y, parsed.outcomes(reading.Columns(y)), []
    per_row, named = pair_rows(X, {"y": y, "weights": weights, "offset": offset})
    if X is None:
        shape = np.shape(y)
        X = np.empty((shape[0 if hasattr(y, "columns") else -1], 0))
    inputs = None if parsed else Inputs(*read_design(X, excluded=named), per_row)
    n = len(X) if inputs is None else inputs.design.n_rows
    outcomes = read_outcomes(per_row.pop("y"), n, reference)
    offset = per_row.pop("offset")
    offsets = None if offset is None else as_numbers(offset, "offset").astype(np.float64)
    if offsets is not None and offsets.shape not in ((), (n,), outcomes.codes.shape):
        raise ValueError(f"offset must have shape ({n},) or that of y, not {offsets.shape}.")
    if offsets is not None:
        offsets = np.broadcast_to(offsets, outcomes.codes.shape)
        per_row["offset"] = offsets.T
    if inputs is None:
        assert parsed is not None
        inputs = reading.read_formula(parsed, X, per_row, missing, True, None)[0]
    elif missing == "drop":
        inputs = drop_missing(inputs)
    covariates, names, row_weights = _read_covariates(inputs, n)
    if offsets is not None:
        offsets = offsets if inputs.is_kept is None else np.where(inputs.is_kept, offsets, 0)
        require_finite(offsets.T, "offset")

    scanner = Scanner(
        covariates=covariates,
        labels=outcomes.codes,
        weights=row_weights,
        offset=offsets,
        test=TESTS[test],
        firth=FirthUse(firth),
        missing_value=missing_value,
        threads=threads,
    )
    _report(scanner, names)
    total = _count_models(candidates, len(outcomes.codes))
    with progress_bar(progress, "model", total) as advance:
        parts = list(_scan_all(scanner, X, candidates, advance))
    if not parts:
        raise ValueError("candidates has no columns. An iterator may have been used up.")
    findings = np.concatenate([found for found, _ in parts], axis=1)
    findings = findings if outcomes.has_axis else findings[0]
    has_names = all(own is not None for _, own in parts)
    statuses = np.array([STATUSES.get(status, "") for status in CandidateStatus])
    return Scan(
        coef=findings[..., COEF].copy(),
        std_error=findings[..., STD_ERROR].copy(),
        statistic=findings[..., STATISTIC].copy(),
        n=findings[..., N].astype(int),
        status=statuses[findings[..., STATUS].astype(int)],
        gap=findings[..., GAP].copy(),
        firth=findings[..., HAS_FIRTH] == 1,
        names=tuple(name for _, own in parts for name in own or ()) if has_names else None,
        outcomes=outcomes.names,
        test=test,
    )


def _count_models(candidates: Any, n_outcomes: int) -> int | None:
    """None where the candidates do not tell their number before they are read."""
    shape: tuple[Any, ...] = getattr(candidates, "shape", ())
    if len(shape) < 2 or not isinstance(shape[1], int):
        return None
    return shape[1] * n_outcomes


def _read_covariates(inputs: Inputs, n: int) -> tuple[np.ndarray, tuple[str, ...], np.ndarray]:
    """(covariates, their names, weights), of all n rows. Dropped ones have no weight."""
    require_some_rows(inputs)
    design, schema, per_row = inputs[:3]
    review_columns(schema, design.n_rows)
    schema = schema.with_baselines(list(schema.levels), {})
    size = schema.n_features
    require_memory(
        BYTES_PER_CELL * size * (n + SQUARE_MATRICES * size),
        f"A scan with {size:,} covariates",
        "Use fewer of them.",
    )
    given = read_weights(per_row["weights"], design.n_rows)
    if weighting_of("weights", given) != "frequencies":
        raise ValueError("A scan's weights must be whole numbers, since its tests count rows.")
    weights = np.ones(design.n_rows) if given is None else given
    if not weights.any():
        raise ValueError("The weights are all zero, so there is nothing to fit.")
    transform, _ = design.choose_transform(True, given)  # As `fit` centres and scales them.
    seen = design.transformed(transform)
    columns = seen.dense_columns() if seen.sparse is None else seen.to_csr().toarray()
    if not max(columns.max(), -columns.min()) < LARGEST_VALUE:
        refuse_values(design, schema)
    columns = np.ascontiguousarray(columns.T[1 + schema.features])
    if inputs.is_kept is not None:
        whole = np.zeros((1 + size, n))
        whole[:, inputs.is_kept] = np.vstack([weights, columns])
        weights, columns = whole[0], whole[1:]
    return columns, schema.feature_names(), weights


def _report(scanner: Scanner, names: tuple[str, ...]) -> None:
    aliased = sorted({column for null in scanner.nulls for column in null.aliased})
    if aliased:
        warn(
            "These covariates are combinations of the intercept and earlier ones, and are left "
            f"out: {listed([names[column] for column in aliased])}.",
            RankWarning,
        )
    separated = [null for null in scanner.nulls if null.is_separated]
    if separated:
        fate = "All its models use Firth's method"
        if scanner.firth == FirthUse.NEVER:
            fate = "The rows that they predict perfectly tell nothing of a candidate"
        warn(
            f"The covariates alone separate the classes of {len(separated):,} outcome(s). {fate}.",
            SeparationWarning,
        )


def _scan_all(
    scanner: Scanner, X: Any, candidates: Any, advance: Callable[[int], object]
) -> Iterator[Found]:
    if hasattr(candidates, "dask") and hasattr(candidates, "chunks"):
        yield from _scan_lazily(scanner, candidates, advance)
        return
    for given in candidates if is_iterator(candidates) else [candidates]:
        pair_rows(X, {"candidates": given} if hasattr(given, "iloc") else {})
        for block in read_blocks(given, scanner.labels.shape[1]):
            if block.size:
                yield scanner.fit(block, advance), block.names


def _scan_lazily(
    scanner: Scanner, candidates: Any, advance: Callable[[int], object]
) -> Iterator[Found]:
    """A task for each block of whole columns. Only its findings travel back."""
    import dask

    from .._sources.partitions import Parcel

    candidates = candidates[:, None] if candidates.ndim == 1 else candidates
    if candidates.numblocks[0] > 1:
        candidates = candidates.rechunk({0: -1, 1: "auto"})
    shared = dask.delayed(Parcel(scanner), traverse=False)
    tasks = [dask.delayed(_scan_block)(shared, own) for own in candidates.to_delayed().ravel()]
    for parts in dask.compute(*tasks):
        for found, names in parts:
            advance(found[..., 0].size)
            yield found, names


def _scan_block(scanner: Any, block: Any) -> list[Found]:
    return list(_scan_all(scanner.content, None, block, lambda count: None))
