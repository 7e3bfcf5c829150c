"""Packages that only some features need."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This part of fastlogit needs {module}, which comes with the `{extra}` extra: "
            f'run pip install ".[{extra}]" in fastlogit\'s source folder.'
        ) from error
