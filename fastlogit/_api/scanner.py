"""A scan's covariates and outcomes, which fit any block of candidates.

Each model is offered to a compiled accelerator, and goes through `fit`'s pipeline if that declines.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

import numpy as np

from .._data.candidates import CandidateBlock
from .._firth.candidates import FirthCandidateFits
from .._kernels.machine import default_threads
from .._kernels.pool import map_reduce
from .._objective.candidates import FIGURES, CandidateFits, CandidateStatus, Test
from .covariates import (
    NullModel,
    Response,
    Standardised,
    fit_null,
    fit_quickly,
    narrow,
    standardise,
)
from .fitting import SMALL_ENTRIES
from .one_candidate import OneCandidate

MISSING = -1  # In `Scanner.labels`.
# See `CandidateFits`. As in `fit`, small models get more digits.
SMALL_ERROR, LARGE_ERROR = 1e-7, 2e-4
RUN_ITEMS = 1 << 21  # The cells of the candidates in one task,
LEAST_RUN, LONGEST_RUN = 64, 4096  # but enough columns to be worth the null model's pass.
STATUS, COEF, STD_ERROR, STATISTIC, GAP, N, HAS_FIRTH = range(len(FIGURES))


class FirthUse(Enum):
    NEVER = False
    FALLBACK = "fallback"
    ALWAYS = True


@dataclass
class OutcomeModels:
    """An outcome's models without a candidate, for each method that the scan may use."""

    plain: NullModel | None = None
    firth: NullModel | None = None

    @property
    def is_separated(self) -> bool:
        return self.plain is not None and self.plain.is_left is not None

    @property
    def aliased(self) -> tuple[int, ...]:
        null = self.plain or self.firth
        return () if null is None else null.covariates.aliased


@dataclass(kw_only=True)
class Scanner:
    covariates: np.ndarray  # (p, n), as they were given.
    labels: np.ndarray  # (outcomes, n) int8
    weights: np.ndarray  # (n,)
    offset: np.ndarray | None  # (outcomes, n)
    test: Test
    firth: FirthUse
    missing_value: float | None
    threads: int | None

    def __post_init__(self) -> None:
        shared = standardise(self.covariates, self.weights > 0, self.threads)
        self.nulls: list[OutcomeModels] = map_reduce(
            lambda outcome: [self._fit_nulls(outcome, shared)],
            range(len(self.labels)),
            self.threads,
        )

    def _response(self, outcome: int) -> Response:
        labels = self.labels[outcome]
        offset = None if self.offset is None else np.ascontiguousarray(self.offset[outcome])
        return Response((labels > 0).astype(np.int32), self.weights * (labels != MISSING), offset)

    def _fit_nulls(self, outcome: int, covariates: Standardised) -> OutcomeModels:
        response = self._response(outcome)
        if not response.class_weights().all():
            return OutcomeModels()
        if (self.labels[outcome] == MISSING).any():
            covariates = narrow(self.covariates, covariates, response.weights > 0, self.threads)
        if self.firth == FirthUse.ALWAYS:
            start = fit_quickly(covariates, response, is_rough=True)
            return OutcomeModels(firth=NullModel(covariates, start))
        plain = fit_null(self.covariates, covariates, response, self.threads)
        # Rows that the covariates separate are too loose for Firth's accelerator to prove a model.
        return OutcomeModels(plain=plain, firth=plain if plain.is_left is None else None)

    def fit(
        self, block: CandidateBlock, advance: Callable[[int], object] = lambda count: None
    ) -> np.ndarray:
        """(outcomes, candidates, `FIGURES`)"""
        outcomes = len(self.labels)
        findings = np.empty((outcomes, block.size, len(FIGURES)))
        runs = self._runs(block.size)

        def fit_run(index: int) -> int:
            outcome, run = index % outcomes, runs[index // outcomes]
            columns, missing = block.take(run, self.missing_value)
            findings[outcome, run] = self._fit_columns(outcome, columns, missing)
            advance(columns.shape[1])
            return 0

        map_reduce(fit_run, range(outcomes * len(runs)), self.threads)
        return findings

    def _runs(self, size: int) -> list[slice]:
        """So many candidates, in runs that the threads share evenly."""
        outcomes, n = self.labels.shape
        length = min(max(RUN_ITEMS // n, LEAST_RUN), LONGEST_RUN)
        sharers = math.ceil((self.threads or default_threads()) / outcomes)
        count = min(sharers * math.ceil(size / length / sharers), size)
        return [slice(size * i // count, size * (i + 1) // count) for i in range(count)]

    def _fit_columns(self, outcome: int, columns: np.ndarray, missing: float) -> np.ndarray:
        nulls, response = self.nulls[outcome], self._response(outcome)
        is_all_separated = self.firth == FirthUse.FALLBACK and nulls.is_separated
        if self.firth == FirthUse.ALWAYS or (is_all_separated and self.test != Test.SCORE):
            return self._fit_by(nulls.firth, response, columns, missing, has_firth=True)[0]

        found, is_separated = self._fit_by(nulls.plain, response, columns, missing, has_firth=False)
        is_separated |= is_all_separated
        if self.firth == FirthUse.FALLBACK and is_separated.any():
            columns = columns[:, is_separated]
            refitted, _ = self._fit_by(nulls.firth, response, columns, missing, has_firth=True)
            if self.test == Test.SCORE:  # It is of the smaller model, and so has no other form.
                refitted[:, STATISTIC] = found[is_separated, STATISTIC]
            found[is_separated] = refitted
        return found

    def _fit_by(
        self,
        null: NullModel | None,
        response: Response,
        columns: np.ndarray,
        missing: float,
        has_firth: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The findings of one method, and which of their models are separated."""
        test = Test.WALD if has_firth and self.test == Test.SCORE else self.test
        found = np.full((columns.shape[1], len(FIGURES)), np.nan)
        found[:, STATUS] = CandidateStatus.DECLINED
        if null is not None and null.theta is not None:
            found = self._accelerator(null, response, test, has_firth).fit(columns, missing)
        is_separated = found[:, STATUS] == CandidateStatus.SEPARATED
        if null is not None and null.is_left is not None:
            # The accelerator saw only the rows that are left. The others can change no finite
            # estimate, but they can change why there is none.
            found[found[:, STATUS] != CandidateStatus.FITTED, STATUS] = CandidateStatus.DECLINED
            found[:, N] += _count_present(columns[(response.weights > 0) & ~null.is_left], missing)
        for j in np.flatnonzero(found[:, STATUS] == CandidateStatus.DECLINED).tolist():
            values = columns[:, j].astype(np.float64)
            values[values == missing] = np.nan
            candidate = OneCandidate(self.covariates, response, values)
            found[j], is_separated[j] = candidate.fit(test, has_firth)
        return found, is_separated

    def _accelerator(
        self, null: NullModel, response: Response, test: Test, has_firth: bool
    ) -> CandidateFits:
        assert null.theta is not None
        covariates = null.covariates.columns
        return (FirthCandidateFits if has_firth else CandidateFits)(
            covariates=covariates,
            labels=response.labels,
            weights=response.weights if null.is_left is None else response.weights * null.is_left,
            offset=response.offset,
            null=null.theta,
            test=test,
            error=SMALL_ERROR if covariates.size <= SMALL_ENTRIES else LARGE_ERROR,
            threads=self.threads or 0,
        )


def _count_present(columns: np.ndarray, missing: float) -> np.ndarray:
    values = columns.astype(np.float64)
    return (~np.isnan(values) & (values != missing)).sum(axis=0)
