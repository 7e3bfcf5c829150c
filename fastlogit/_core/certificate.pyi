from typing import final

import numpy as np

@final
class Proof:
    @property
    def value(self) -> float: ...
    @property
    def gap(self) -> float: ...
    @property
    def divergence(self) -> float: ...

def prove_by_ridge_dual(
    *,
    theta: np.ndarray,
    loss: float,
    l2: float,
    has_intercept: bool,
    q: np.ndarray,
    weights: np.ndarray,
    v: np.ndarray,
    tol: float,
) -> Proof | None: ...
