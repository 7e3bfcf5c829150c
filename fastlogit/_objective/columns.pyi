from typing import Any

from .._core.penalty import Penalty
from .._core.preconditioner import Coordinates

class ColumnHessian(Coordinates):
    def __init__(self, penalty: Penalty, rows: Any) -> None: ...
