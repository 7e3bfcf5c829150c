from typing import Any

import numpy as np

from .storage import Storage

def bundle_size(use_float32: bool) -> int: ...
def bundle_storage(csr: Any) -> Storage: ...

class Bundle:
    def __init__(self, by_rows: Storage, by_columns: Storage) -> None: ...
    def read(
        self,
        models: list[Any],
        thetas: list[np.ndarray],
        sums: list[list[np.ndarray]],
        use_float32: bool,
    ) -> list[float]: ...
