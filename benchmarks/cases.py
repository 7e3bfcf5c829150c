"""The shapes that are timed, and their seeded data."""

from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Case(NamedTuple):
    rows: int
    columns: int
    classes: int = 2
    dtype: str = "float64"
    order: Literal["C", "F"] = "C"

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}-K{self.classes}-{self.dtype}-{self.order}"

    @property
    def n_scores(self) -> int:
        return 1 if self.classes == 2 else self.classes

    @property
    def nbytes(self) -> int:
        return self.rows * self.columns * np.dtype(self.dtype).itemsize

    @property
    def product_flops(self) -> int:
        """The operations in one product of X with the coefficients."""
        return 2 * self.rows * self.columns * self.n_scores


def in_both_dtypes(*cases: Case) -> list[Case]:
    return [case._replace(dtype=dtype) for case in cases for dtype in ("float64", "float32")]


@lru_cache(maxsize=1)
def generate(case: Case) -> tuple[NDArray[Any], ...]:
    """X, y, coef and intercept, with y drawn from that model."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((case.rows, case.columns), np.dtype(case.dtype))
    coef = rng.standard_normal((case.classes, case.columns)) / np.sqrt(case.columns)
    y = (X @ coef.T.astype(X.dtype) + rng.gumbel(size=(case.rows, case.classes))).argmax(axis=1)
    if case.classes == 2:
        coef = np.diff(coef, axis=0)
    return np.asarray(X, order=case.order), y, coef, np.zeros(case.n_scores)
