from typing import Any

from .._core.evaluator import Evaluator

class RowEvaluator(Evaluator):
    is_compiled: bool
    def __init__(
        self,
        n_features: int,
        n_scores: int,
        use_float32: bool = ...,
        rows: Any = ...,
        threads: int | None = ...,
    ) -> None: ...
