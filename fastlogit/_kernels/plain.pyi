from typing import Any

import numpy as np

from .rows import Rows

def read_plain(X: Any, y: Any, coef: Any, intercept: Any) -> tuple[Rows, np.ndarray] | None: ...
