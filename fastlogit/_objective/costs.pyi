CALL: int

def cholesky_time(n: float) -> float: ...

class Shape:
    rows: int
    columns: int
    dense: int
    row_bytes: int
    entries: float
    n_scores: int
    overhead: float
    thresholds: int
    n_features: int
    n_params: int
    pairs: int
    def __init__(
        self,
        rows: int,
        columns: int,
        dense: int,
        row_bytes: int,
        entries: float,
        n_scores: int,
        overhead: float = ...,
        thresholds: int = ...,
    ) -> None: ...
    def but(self, **changes: float) -> Shape: ...
    def narrowed(self, columns: int) -> Shape: ...
    def pass_time(self, use_float32: bool) -> float: ...
    def iteration_time(self, use_float32: bool) -> float: ...
    def gram_time(self, use_float32: bool) -> float: ...
    def newton_time(self) -> float: ...
    def take_time(self) -> float: ...
    def hessian_bytes(self) -> float: ...
