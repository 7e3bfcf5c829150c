from .compiled import RowEvaluator

FIRTH_TOL: float

class SplitEvaluator(RowEvaluator):
    has_firth: bool
    def __init__(self, n_features: int, has_firth: bool = ...) -> None: ...
