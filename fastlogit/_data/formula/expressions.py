"""The Python in a formula, such as `log(x + 1)`.

A fixed list of operators and functions is interpreted here, and never compiled. Anything else is
foreign. It runs only with the scope of the call that fitted it, which no file can hold.
"""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from importlib import import_module
from inspect import signature
from typing import Any, NamedTuple

import numpy as np

from ..optional import require
from .columns import Columns

SMOOTH = (
    "abs",
    "arcsinh",
    "arctan",
    "cbrt",
    "clip",
    "cos",
    "exp",
    "exp2",
    "expm1",
    "log",
    "log10",
    "log1p",
    "log2",
    "maximum",
    "minimum",
    "power",
    "sin",
    "sqrt",
    "square",
    "tan",
    "tanh",
    "where",
)
STEPS = ("ceil", "floor", "isin", "round", "sign")
LEARNING = ("bs", "cc", "center", "cr", "cs", "poly", "scale", "standardize")  # formulaic's.
FUNCTIONS = (*SMOOTH, *STEPS, *LEARNING, "I", "Q")
MOST_COLUMNS = 1000  # Of a spline or a polynomial.
OPERATORS: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
LOGIC: dict[type, Any] = {
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Invert: np.logical_not,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")

State = dict[int, dict[str, Any]]  # What each call has learnt, by its place in the code.


class Module(NamedTuple):
    """Stands for a module in a scope, so that a model can be pickled."""

    name: str


@lru_cache(1024)
def parse(code: str) -> ast.expr:
    """A name in backticks becomes Q("that name")."""
    plain = QUOTED.sub(lambda match: match[1] or f"Q({match[2]!r})", code)
    return ast.parse(plain.strip(), mode="eval").body


def names_in(node: ast.AST) -> Iterator[tuple[str, bool]]:
    """Each name, and whether it may be a column's. That of a function or of np cannot."""
    if isinstance(node, ast.Call) and (quoted := _quoted_name(node)) is not None:
        yield quoted, True
    elif isinstance(node, ast.Name):
        yield node.id, True
    else:
        for child in ast.iter_child_nodes(node):
            if isinstance(node, ast.Call) and child is node.func and isinstance(child, ast.Name):
                yield child.id, False
            else:
                yield from names_in(child)


def _quoted_name(call: ast.Call) -> str | None:
    if ast.unparse(call.func) == "Q" and len(call.args) == 1:
        return str(name.value) if isinstance(name := call.args[0], ast.Constant) else None
    return None


@lru_cache(1024)
def _listed_name(function: ast.expr) -> str | None:
    head, _, name = ast.unparse(function).rpartition(".")
    is_numpy = head in ("np", "numpy") and name in (*SMOOTH, *STEPS)
    return name if is_numpy or (not head and name in FUNCTIONS) else None


def _operands(node: ast.expr, scope: Mapping[str, Any]) -> list[ast.expr] | None:
    """None if the node is foreign."""
    match node:
        case ast.Constant(value) if isinstance(value, int | float | str | None):
            return []
        case ast.Name() | ast.Attribute(ast.Name("np" | "numpy"), "pi"):
            return []
        case ast.List(items) | ast.Tuple(items):
            return items
        case ast.UnaryOp(op, operand) if type(op) in OPERATORS | LOGIC:
            return [operand]
        case ast.BinOp(left, op, right) if type(op) in OPERATORS | LOGIC:
            return [left, right]
        case ast.Compare(left, ops, rights) if all(type(op) in LOGIC for op in ops):
            return [left, *rights]
        case ast.Call(function, args, keywords) if _listed_name(function):
            is_own = isinstance(function, ast.Name) and callable(scope.get(function.id))
            if not is_own and all(not (each.arg or "_").startswith("_") for each in keywords):
                return [*args, *(each.value for each in keywords)]
    return None


def foreign_parts(node: ast.expr, scope: Mapping[str, Any]) -> Iterator[str]:
    if (operands := _operands(node, scope)) is None:
        yield ast.unparse(node)
    for operand in operands or ():
        yield from foreign_parts(operand, scope)


@dataclass(frozen=True)
class Interpreter:
    columns: Columns
    variables: Mapping[str, Any]  # The names that are columns.
    scope: Mapping[str, Any]  # What the other names stood for.
    state: State
    is_trusted: bool
    is_slope: bool = False  # Whether steps ignore the changed column, and splines have no ends.

    def __call__(self, node: ast.expr) -> Any:
        if _operands(node, self.scope) is None:
            return self._foreign(node)
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.columns.operand(name) if name in self.variables else self.scope[name]
            case ast.List(items) | ast.Tuple(items):
                return [*map(self, items)]
            case ast.UnaryOp(op, ast.Constant(int(value))) if isinstance(op, ast.USub):
                return -value
            case ast.UnaryOp(op, operand):
                return self._operate(op, operand)
            case ast.BinOp(left, op, right):
                return self._operate(op, left, right)
            case ast.Compare(left, ops, rights):
                values = [*map(self._steady(), [left, *rights])]
                pairs = zip(ops, values, values[1:], strict=False)
                return reduce(np.logical_and, (LOGIC[type(op)](a, b) for op, a, b in pairs))
            case ast.Call():
                return self._call(node)
        return np.pi

    def _steady(self) -> Interpreter:
        """A step has no slope, and a difference across it would be huge."""
        return replace(self, columns=self.columns.unchanged) if self.is_slope else self

    def _operate(self, op: ast.AST, *operands: ast.expr) -> Any:
        if type(op) in LOGIC:
            return LOGIC[type(op)](*map(self, operands))
        evaluate = self._steady() if isinstance(op, ast.FloorDiv) else self
        return OPERATORS[type(op)](*(np.asarray(evaluate(each), float) for each in operands))

    def _call(self, call: ast.Call) -> Any:
        if (quoted := _quoted_name(call)) is not None:
            return self.columns.operand(quoted)
        name = str(_listed_name(call.func))
        evaluate = self._steady() if name in STEPS else self
        args = [*map(evaluate, call.args)]
        keywords = {str(each.arg): evaluate(each.value) for each in call.keywords}
        if name in ("I", "Q"):
            return (lambda value: value)(*args, **keywords)
        if name not in LEARNING:
            return getattr(np, name)(*args, **keywords)
        function = require("formulaic.transforms", "formula").TRANSFORMS[name]
        given = signature(function).bind(*args, **keywords).arguments
        if max(given.get("df") or 0, given.get("degree") or 0) > MOST_COLUMNS:
            raise ValueError(f"{name} can make at most {MOST_COLUMNS:,} columns")
        if self.is_slope and name == "bs" and given.get("extrapolation", "raise") == "raise":
            keywords["extrapolation"] = "extend"
        state = dict(self.state.get(call.col_offset, {}))
        if isinstance(state.get("constraints"), list):
            state["constraints"] = np.array(state["constraints"])
        result = function(*args, **keywords, _state=state)
        plain = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in state.items()}
        self.state.setdefault(call.col_offset, plain)
        return result

    def _foreign(self, node: ast.expr) -> Any:
        if not self.is_trusted:
            raise ValueError(f"{ast.unparse(node)} is not allowed in a saved formula")
        names = {"np": np, "numpy": np, "Q": self.columns.as_pandas}
        names |= {name: getattr(np, name) for name in (*SMOOTH, *STEPS)}
        names = require("formulaic.transforms", "formula").TRANSFORMS | names
        for name, may_be_column in names_in(node):
            if may_be_column and name in self.variables:
                names[name] = self.columns.as_pandas(name)
            elif name in self.scope:
                value = self.scope[name]
                names[name] = import_module(value.name) if isinstance(value, Module) else value
        return eval(compile(ast.Expression(node), "<formula>", "eval"), names)
