from .directions import Direction
from .penalty import Penalty

class LBFGS(Direction):
    scale: float
    def __init__(self, penalty: Penalty, capacity: int, keeps_scale: bool = True) -> None: ...
