"""Compiled kernels: typed, GIL-free loops over blocks of rows."""

from typing import Any, TypeAlias

import numpy as np

# An array that is None in cases which its user has already ruled out.
MaybeNone: TypeAlias = np.ndarray | Any
