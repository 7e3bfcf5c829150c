from typing import Any

from .._core.metric import Coordinates
from .._core.penalty import Penalty

class ColumnHessian(Coordinates):
    def __init__(self, penalty: Penalty, rows: Any) -> None: ...
