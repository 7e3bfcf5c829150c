"""A formula's text, as parts and terms that have yet to see any values."""

from __future__ import annotations

import ast
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from ..messages import PACKAGE, listed
from ..optional import require
from ..series import Factor
from .columns import Columns
from .expansion import Interaction
from .expressions import FUNCTIONS, Interpreter, Module, names_in, parse
from .parts import Part, explained, outcomes_of, response_of


@dataclass
class Parsed:
    text: str
    responses: list[Part]
    parts: list[Part]
    terms: list[tuple[str, tuple[int, ...]]]  # Each one's name, and its parts.
    absorbed: list[str]
    has_intercept: bool
    declared: dict[int, dict[str, Any]]  # The other arguments of each part that is C(...).
    names: dict[str, Any]  # The table's columns.
    scope: dict[str, Any]

    def interpreter(self, columns: Columns) -> Interpreter:
        return Interpreter(
            columns, variables=self.names, scope=self.scope, state={}, is_trusted=True
        )

    def reads(self, parts: list[Part]) -> list[str]:
        return list(dict.fromkeys(name for part in parts for name in part.reads(self.names)))

    def outcomes(self, columns: Columns) -> Any:
        return outcomes_of(self.responses, self.interpreter(columns))

    def response(self, columns: Columns) -> Any:
        return response_of(self.responses, self.interpreter(columns))


def parse_formula(text: str, columns: Collection[str], excluded: Collection[str] = ()) -> Parsed:
    """A dot stands for the `columns` that are neither on the left nor `excluded`."""
    formulaic = require("formulaic", "formula")
    context = {
        "__formulaic_variables_available__": [each for each in columns if each not in excluded]
    }
    try:
        formula = formulaic.Formula(text, _context=context)
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"X is the text {text!r}, which is not a formula: {cause}") from None
    if not hasattr(formula, "lhs") or isinstance(formula.lhs, tuple):
        raise ValueError(f'X is the text {text!r}, and a formula has the form "y ~ a + b".')
    right, *after = formula.rhs if isinstance(formula.rhs, tuple) else [formula.rhs]
    responses, absorbed = (
        _singles(formula.lhs),
        _singles([t for own in after for t in own if t.degree]),
    )
    if not responses or (len(responses) > 1 and any(part.code for part in responses)):
        raise ValueError("A formula's left side is one outcome, or a sum of columns of counts.")
    if any(part.code for part in absorbed):
        raise ValueError("Only names of columns can follow | in a formula.")

    parsed = Parsed(
        text=text,
        responses=responses,
        parts=[],
        terms=[],
        absorbed=[part.name for part in absorbed],
        has_intercept=False,
        declared={},
        names=dict.fromkeys(columns),
        scope={},
    )
    places: dict[str, int] = {}
    for term in right:
        factors = [each for each in term.factors if each.eval_method.value != "literal"]
        if factors and len(factors) < len(term.factors):
            raise ValueError(f"The term {term} has a number in it. Write a multiple as I(2 * x).")
        parsed.has_intercept |= not factors
        if len(factors) == 1 and factors[0].expr in parsed.absorbed:
            continue
        for factor in factors:
            if places.setdefault(factor.expr, len(places)) == len(parsed.parts):
                parsed.parts.append(_part(factor))
        if factors:
            name = ":".join(each.expr for each in factors)
            parsed.terms.append((name, tuple(places[each.expr] for each in factors)))
    scope = _callers_scope()
    for index, part in enumerate(parsed.parts):
        if part.code is not None:
            parsed.parts[index] = _without_declaration(parsed, index, scope)
    for part in (*responses, *parsed.parts):
        parsed.scope |= _names_used(part, parsed.names, scope)
    return parsed


def _part(factor: Any) -> Part:
    is_column = factor.eval_method.value == "lookup"
    return Part(factor.expr, *((None, factor.expr) if is_column else (factor.expr, None)))


def _singles(terms: Any) -> list[Part]:
    for term in terms:
        if len(term.factors) != 1 or not term.degree:
            raise ValueError(f"The term {term} can stand only between ~ and | in a formula.")
    return [_part(term.factors[0]) for term in terms]


def _callers_scope() -> Mapping[str, Any]:
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
    scope = frame.f_globals | dict(frame.f_locals)
    # Only a function that the caller wrote replaces one of ours. Others merely share its name.
    return {
        name: value
        for name, value in scope.items()
        if not (name in FUNCTIONS and callable(value))
        or getattr(value, "__globals__", None) is frame.f_globals
    }


def _names_used(part: Part, columns: Collection[str], scope: Mapping[str, Any]) -> dict[str, Any]:
    used: dict[str, Any] = {}
    for name, may_be_column in names_in(parse(part.code)) if part.code else ():
        if name not in scope or (may_be_column and name in columns):
            continue
        if isinstance(value := scope[name], ModuleType):
            if value is not np or name not in ("np", "numpy"):
                used[name] = Module(value.__name__)
        elif may_be_column or callable(value):
            is_numpy = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU"
            used[name] = value.tolist() if is_numpy else value[:] if type(value) is list else value
    return used


def _without_declaration(parsed: Parsed, index: int, scope: Mapping[str, Any]) -> Part:
    """C(x, contrasts, levels=...) becomes x, and its other arguments are evaluated now."""
    part = parsed.parts[index]
    call = parse(str(part.code))
    if not (isinstance(call, ast.Call) and ast.unparse(call.func) == "C" and call.args):
        return part
    inner, *others = call.args
    options = ast.Call(ast.Name("C", ast.Load()), others, call.keywords)
    transforms = require("formulaic.transforms", "formula").TRANSFORMS
    names = {**transforms, **scope, "C": _declaration}
    with explained(part.name):
        parsed.declared[index] = eval(ast.unparse(options), names)
    read = [name for name, _ in names_in(inner)]
    if isinstance(inner, ast.Name) or ast.unparse(inner) in (f"Q({name!r})" for name in read):
        return replace(part, code=None, column=read[0])
    return replace(part, code=ast.unparse(inner))


def _declaration(contrasts: Any = None, *, levels: Any = None) -> dict[str, Any]:
    return {"contrasts": contrasts, "levels": None if levels is None else list(levels)}


def declared_order(factor: Factor, levels: list[Any] | None, name: str) -> Factor:
    """With `levels` as its values, in their order."""
    if levels is None:
        return factor
    places = {level: place for place, level in enumerate(levels)}
    if strangers := [
        each for each in factor.levels(name) if each not in places and each is not None
    ]:
        raise ValueError(f"The levels of {name} leave out {listed([*map(repr, strangers)])}.")
    lookup = np.array([*(places.get(value, -1) for value in factor.values), -1])
    return Factor(lookup[factor.codes], levels, "ordered")


@lru_cache(64)
def find_interactions(
    terms: tuple[tuple[str, tuple[int, ...]], ...], spanning: tuple[bool, ...], has_intercept: bool
) -> tuple[Interaction, ...]:
    """formulaic decides which parts leave out their base, on stand-ins of two rows."""
    import pandas

    formulaic = require("formulaic", "formula")
    stand_ins = {
        f"f{i}": pandas.Categorical([0, 1]) if spans else [0.0, 1.0]
        for i, spans in enumerate(spanning)
    }
    names = {":".join(f"f{i}" for i in parts): name for name, parts in terms}
    formula = formulaic.Formula(" + ".join([str(int(has_intercept)), *names]))
    structure = formula.get_model_matrix(pandas.DataFrame(stand_ins, range(2))).model_spec.structure
    return tuple(
        Interaction(
            names[str(row.term)],
            tuple(int(each.factor.expr[1:]) for each in scoped.factors),
            tuple(each.reduced for each in scoped.factors),
        )
        for row in structure
        for scoped in row.scoped_terms
        if scoped.factors
    )
