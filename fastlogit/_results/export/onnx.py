"""An ONNX graph in float64. Its own linear classifier has only float32 coefficients."""

from __future__ import annotations

from numbers import Integral, Number
from typing import Any

import numpy as np

from ..._data.optional import require
from .scoring import Scoring

onnx = require("onnx", "onnx")
OPSETS = {"": 19, "ai.onnx.ml": 4}  # The first whose LabelEncoder takes doubles.
IR_VERSION = 9
DOUBLE, INT64, STRING = onnx.TensorProto.DOUBLE, onnx.TensorProto.INT64, onnx.TensorProto.STRING
# A string tensor has no null. These are what the missing values of Python and pandas become.
MISSING_TEXTS = ("", "None", "nan", "<NA>")


class _Graph:
    def __init__(self, names: set[str]) -> None:
        self.inputs: list[Any] = []
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.prefix = "_" * (1 + max((len(n) - len(n.lstrip("_")) for n in names), default=0))

    def input(self, name: str, kind: int, columns: int = 1) -> str:
        self.inputs.append(onnx.helper.make_tensor_value_info(name, kind, ["n", columns]))
        return name

    def constant(self, values: Any) -> str:
        name = f"{self.prefix}constant{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(np.asarray(values), name))
        return name

    def node(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"{self.prefix}value{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(operator, inputs, [output], **attributes))
        return output


def to_onnx(scoring: Scoring) -> Any:
    schema, n_scores = scoring.schema, scoring.theta.shape[1]
    names = [schema.name(column) for column in range(schema.n_columns)]
    for taken in {"", "probabilities", *["offset"] * scoring.has_offset}.intersection(names):
        raise ValueError(f"ONNX cannot name an input {taken!r} here. Rename that column.")
    graph, terms = _Graph(set(names)), []
    if (schema.names is None and not schema.levels) or not names:
        X = graph.input("X", DOUBLE, schema.n_columns)
    elif scoring.numeric:
        X = graph.node("Concat", *(graph.input(names[j], DOUBLE) for j in scoring.numeric), axis=1)
    if graph.inputs:
        terms.append(graph.node("MatMul", X, graph.constant(scoring.slopes)))
    for column, effects in scoring.factors():
        unseen = np.full(n_scores, 0.0 if scoring.unseen == "zero" else np.nan)
        table = graph.constant([*effects.values(), unseen])
        terms.append(graph.node("Gather", table, _codes(graph, names[column], list(effects))))
    order = {name: place for place, name in enumerate(names)}
    graph.inputs.sort(key=lambda each: order.get(each.name, 0))
    if scoring.has_offset:
        terms.append(graph.input("offset", DOUBLE, n_scores))
    scores = graph.node("Sum", *terms, graph.constant(scoring.theta[0]))
    if n_scores == 1:  # The first class's score is zero.
        scores = graph.node("Mul", scores, graph.constant([[0.0, 1.0]]))
    graph.node("Softmax", scores, axis=1, output="probabilities")

    helper = onnx.helper
    output = helper.make_tensor_value_info("probabilities", DOUBLE, ["n", len(scoring.classes)])
    return helper.make_model(
        helper.make_graph(graph.nodes, "fastlogit", graph.inputs, [output], graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
        ir_version=IR_VERSION,
        producer_name="fastlogit",
    )


def _codes(graph: _Graph, name: str, levels: list[Any]) -> str:
    """Each row's index among the levels, and one past them where it is unseen."""
    codes = {level: code for code, level in enumerate(levels)}
    missing = codes.pop(None, None)
    keys: dict[Any, int]
    if all(isinstance(level, Integral | np.bool_) for level in codes) and codes and missing is None:
        kind, keys = INT64, {int(level): code for level, code in codes.items()}
    elif all(isinstance(level, Number | np.bool_) for level in codes) and codes:
        kind, keys = DOUBLE, {float(level): code for level, code in codes.items()}
        if len(keys) < len(codes):
            raise ValueError(f"The levels of {name!r} are too long for doubles. Fit them as text.")
        keys |= {} if missing is None else {np.nan: missing}
    else:
        kind, keys = STRING, {} if missing is None else dict.fromkeys(MISSING_TEXTS, missing)
        keys |= {str(level): code for level, code in codes.items()}
    make = onnx.helper.make_tensor
    column = graph.node("Reshape", graph.input(name, kind), graph.constant([-1]))
    return graph.node(
        "LabelEncoder",
        column,
        domain="ai.onnx.ml",
        keys_tensor=make("keys", kind, [len(keys)], list(keys)),
        values_tensor=make("values", INT64, [len(keys)], list(keys.values())),
        default_tensor=make("default", INT64, [1], [len(levels)]),
    )
