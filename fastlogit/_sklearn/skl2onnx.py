"""skl2onnx finds a converter by the exact class, so ours are registered once it is imported."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from copy import copy
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

PACKAGE, ALIAS = "skl2onnx", "FastlogitLogisticRegression"


def register_when_imported(kind: type) -> None:
    if PACKAGE in sys.modules:
        _register(kind)
    else:
        sys.meta_path.insert(0, _Watcher(kind))


class _Watcher:
    """A finder and loader that leaves both jobs to the others."""

    def __init__(self, kind: type) -> None:
        self.kind, self.is_finding = kind, False

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if name != PACKAGE or self.is_finding:
            return None
        self.is_finding = True
        try:
            spec = find_spec(name)
        finally:
            self.is_finding = False
        if spec is not None:
            self.loader: Any = spec.loader
            spec.loader = self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = module.__spec__.loader = self.loader  # type: ignore[union-attr]
        self.loader.exec_module(module)
        _register(self.kind)


def _register(kind: type) -> None:
    registry = import_module(f"{PACKAGE}.common._registration")
    like = "SklearnLinearClassifier"
    converter = registry.get_converter(like)

    def convert(scope: Any, operator: Any, container: Any) -> None:
        """Their converter infers the link from the solver's name, which means nothing here."""
        given = operator.raw_operator
        if hasattr(given, "model_") and given.model_._schema.levels:
            raise ValueError(
                "skl2onnx cannot convert categorical columns. Call the estimator's to_onnx(), or "
                "put a OneHotEncoder before it."
            )
        plain = operator.raw_operator = copy(given)
        plain.solver, plain.multi_class = "lbfgs", "ovr" if given.multi_class == "ovr" else "auto"
        container.add_options(id(plain), container.get_options(given))
        converter(scope, operator, container)

    sys.modules[PACKAGE].update_registered_converter(
        kind,
        ALIAS,
        registry.get_shape_calculator(like),
        convert,
        options=converter.get_allowed_options(),
    )
