"""Parts that errors, warnings and notes have in common."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def require_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if isinstance(value, np.ndarray) or value not in choices:
        raise ValueError(f"{name} must be one of {choices}, not {value!r}.")


def listed(names: Sequence[object], most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more
