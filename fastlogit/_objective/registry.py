"""The models that the package has. No other module outside their folders imports them."""

from __future__ import annotations

from functools import cache
from pkgutil import resolve_name
from typing import Any

from .._data.messages import require_choice
from .family import Family

FAMILIES = {
    "logit": "fastlogit._objective.logit:Logit",
    "ordinal": "fastlogit._models.ordinal.family:Ordinal",
    "conditional": "fastlogit._models.conditional.family:Conditional",
}
BLOCKS = {
    "absorb": "fastlogit._models.absorbed.block:Absorbed",
}


def find_family(name: str) -> type[Family]:
    require_choice("family", name, tuple(FAMILIES))
    return _load(FAMILIES[name])


@cache
def model_class(family: str) -> Any:
    """Its subclass of `Model`, or None."""
    path = find_family(family).model
    return path and _load(path)


def find_block(option: str) -> Any:
    """The class of the block that an option asks for."""
    return _load(BLOCKS[option])


@cache
def _load(path: str) -> Any:
    return resolve_name(path)
