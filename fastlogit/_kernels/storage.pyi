from typing import TypeAlias

import numpy as np

_Sparse: TypeAlias = tuple[np.ndarray | None, np.ndarray, np.ndarray | None, int]

class Storage:
    panels: tuple[np.ndarray, ...]
    sparse: _Sparse | None
    centre: np.ndarray | None
    scale: np.ndarray | None
    def __init__(
        self, rows: int, panels: tuple[np.ndarray, ...], sparse: _Sparse | None = None
    ) -> None: ...
    @property
    def n_rows(self) -> int: ...
    @property
    def n_columns(self) -> int: ...
    @property
    def n_dense(self) -> int: ...
    @property
    def entries_per_row(self) -> float: ...
    def find_frame(self, centring: bool) -> tuple[np.ndarray | None, np.ndarray | None, bool]: ...
    def set_frame(self, centre: np.ndarray | None, scale: np.ndarray | None) -> None: ...
