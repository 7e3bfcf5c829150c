from typing import Any

import numpy as np

from . import MaybeNone
from .storage import Storage

class Rows:
    design: Storage
    labels: MaybeNone
    shares: MaybeNone
    weights: np.ndarray | None
    offset: np.ndarray | None
    def __init__(
        self,
        design: Storage,
        width: int,
        labels: np.ndarray | None,
        shares: np.ndarray | None,
        weights: np.ndarray | None,
        offset: np.ndarray | None,
    ) -> None: ...
    @property
    def width(self) -> int: ...
    def accumulate(
        self,
        start: int,
        stop: int,
        single: bool,
        theta: np.ndarray,
        step: np.ndarray | None = None,
        gradient: np.ndarray | None = None,
        product: np.ndarray | None = None,
        first: np.ndarray | None = None,
        second: np.ndarray | None = None,
        hessian: np.ndarray | None = None,
        survey: tuple[np.ndarray, ...] | None = None,
        shards: int = 1,
        threads: int = 1,
    ) -> tuple[float, float]: ...

def accumulate_shared(
    models: list[Any],
    start: int,
    stop: int,
    single: bool,
    theta: np.ndarray,
    step: np.ndarray | None,
    gradient: np.ndarray,
    second: np.ndarray | None,
) -> tuple[list[float], list[float]]: ...
