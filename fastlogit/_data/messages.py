"""Parts that errors, warnings and notes have in common."""

import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

PACKAGE = str(Path(__file__).parents[1] / "_")[:-1]


class BadValueError(ValueError):
    """A cell is missing, infinite or too large."""


class MissingValueError(BadValueError):
    """The entry points that can drop its row add that advice."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Points at the first line outside this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def doubt(message: str, lenient: bool) -> None:
    """Refuses ambiguous input. The estimators are `lenient`, because scikit-learn accepts it."""
    if not lenient:
        raise ValueError(message)
    warn(message)


def require_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if isinstance(value, np.ndarray) or value not in choices:
        raise ValueError(f"{name} must be one of {choices}, not {value!r}.")


def listed(names: Sequence[object], most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more
