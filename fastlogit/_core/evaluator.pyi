class Evaluator:
    n_features: int
    n_scores: int
    n_passes: int
    threads: int
    use_float32: bool
    def __init__(
        self, n_features: int, n_scores: int, use_float32: bool = ..., threads: int = ...
    ) -> None: ...
