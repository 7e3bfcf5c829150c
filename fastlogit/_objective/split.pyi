from .compiled import RowEvaluator

class SplitEvaluator(RowEvaluator):
    def __init__(self, n_features: int) -> None: ...
