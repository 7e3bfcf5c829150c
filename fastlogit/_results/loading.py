"""Results from their files, of this format or an earlier one."""

from __future__ import annotations

import io
import math
import os
import zipfile
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import IO, Any

import numpy as np

from .._data.schema import Schema
from .._solvers.control import Iteration
from .archive import VERSION, File, require_binary
from .families import ConditionalModel, OrdinalModel
from .members import Member, Reader
from .model import Model
from .models import Models
from .record import Errors, Inference, Unidentified

Content = dict[str, Any]
Layout = dict[str, tuple[str, tuple[int, ...]]]  # The kinds of dtype and the shape of each array.
LABELS = "biufSUMmO"


def load(path: File) -> Any:
    """Read what `save` wrote, from a path or a binary file. It runs no code from the file.

    Raises
    ------
    ValueError : if the file is damaged, is not fastlogit's, or comes from a later version
    """
    if isinstance(path, str | os.PathLike):
        name, opened = os.fspath(path), open(path, "rb")  # noqa: SIM115
    else:
        name, opened = "The file", nullcontext(require_binary(path, "read"))  # type: ignore[assignment]
    with opened as file:
        is_seekable = hasattr(file, "seekable") and file.seekable()
        return _load(file if is_seekable else io.BytesIO(file.read()), name)


def _load(file: IO[bytes], name: str) -> Any:
    try:
        file.seek(0, os.SEEK_END)
        size = file.tell()
        with zipfile.ZipFile(file) as archive:
            reader = Reader(archive, size)
            document = reader.document()
            version, kind = document["version"], document["kind"]
            if version <= VERSION and kind in RESTORERS:
                return RESTORERS[kind](reader.decode(document["content"]))
    except ImportError:
        raise
    except MemoryError:
        raise ValueError(f"{name} is damaged, or is too large for the memory here.") from None
    except Exception as error:  # Damage surfaces as almost any error of zipfile, JSON or NumPy.
        raise ValueError(f"{name} is damaged, or is not a fastlogit file: {error}") from error
    raise ValueError(
        f"{name} comes from a later version of fastlogit: it holds {kind!r} in format {version}, "
        f"and this one reads {', '.join(map(repr, RESTORERS))} up to format {VERSION}. Upgrade it."
    )


def _restore_model(content: Content, kind: type[Model] = Model) -> Model:
    content.setdefault("gap", math.nan)  # Format 1 lacks these two.
    content.setdefault("separating", ())
    schema, shape = _restore_schema(content)
    shape = shape if kind is Model else (1, shape[1])
    unidentified = _restore_unidentified(content, schema, shape)
    inference = _restore_inference(content.pop("inference"), shape, schema)
    history = tuple(Iteration(*iteration) for iteration in content.pop("history"))
    layout: Layout = {"coef": ("f", shape), "intercept": ("f", shape[:1])}
    layout |= dict.fromkeys(
        ["thresholds", "threshold_errors"], ("f", (len(content["classes"]) - 1,))
    )
    content = _with_arrays(content, layout)
    if kind is OrdinalModel:
        content["_threshold_errors"] = content.pop("threshold_errors")
    return kind(
        **content, history=history, _schema=schema, _inference=inference, _unidentified=unidentified
    )


def _restore_models(content: Content) -> Models:
    sparse = content.pop("coef") if isinstance(content["coef"], dict) else None
    (count,), (schema, shape) = content["status"].shape, _restore_schema(content)
    unidentified = _restore_unidentified(content, schema, (count, *shape))
    method = _restore_inference(content.pop("method"), shape, schema)
    records = {
        i: _restore_inference(each, shape, schema) for i, each in content.pop("records").items()
    }
    errors = _restore_errors(content.pop("errors", None), count, shape)
    each = {"status": "U", "groups": LABELS, "objective": "f", "gap": "f"}
    each |= dict.fromkeys(["n_iter", "n_passes", "n_dropped"], "i")
    layout: Layout = {name: (kinds, (count,)) for name, kinds in each.items()}
    layout |= {"coef": ("f", (count, *shape)), "intercept": ("f", (count, shape[0]))}
    content = _with_arrays(content, layout | {"totals": ("f", (count, 2))})
    if sparse is not None:
        content["coef"] = _restore_sparse(sparse, (count * shape[0], shape[1]))
    older: Content = {"gap": np.full(count, np.nan), "separating": {}}  # What format 1 lacks,
    older["n_dropped"] = np.zeros(count, int)  # and format 2 as well.
    totals, names = content.pop("totals"), content.pop("group_names", ())
    return Models(
        **older | content, _schema=schema, _method=method, _totals=totals, _records=records,
        _unidentified=unidentified, _errors=errors, _group_names=names,
    )  # fmt: skip


def _restore_schema(content: Content) -> tuple[Schema, tuple[int, int]]:
    """And the shape of one model's `coef`. It also reads the classes."""
    schema, (n_classes,) = Schema(**content.pop("schema")), content["classes"].shape
    if schema.absorbed or schema.effects is not None:
        size = sum(len(schema.levels[column]) for column in set(schema.absorbed))
        schema.effects = _with_arrays({"all": schema.effects}, {"all": ("f", (size,))})["all"]
    if schema.formula is not None:
        from .._data.formula.expansion import Formula

        schema.formula = Formula.restore(schema.formula, schema)
    shape = 1 if n_classes == 2 else n_classes, schema.n_features
    is_sound = (
        n_classes > 1
        and (schema.names is None or len(schema.names) == schema.n_columns)
        and list(schema.levels) == sorted(schema.levels)
        and all(0 <= column < schema.n_columns for column in schema.levels)
        and all(0 <= level < len(schema.levels[j]) for j, level in schema.baselines.items())
    )
    if not is_sound:
        raise ValueError("its arrays do not fit its columns and classes")
    content |= _with_arrays({"classes": content["classes"]}, {"classes": (LABELS, (n_classes,))})
    return schema, shape


def _restore_sparse(parts: Content, shape: tuple[int, int]) -> Any:
    from scipy.sparse import csr_array

    size = parts["values"].shape[:1]
    layout = {"values": ("f", size), "columns": ("i", size), "starts": ("i", (shape[0] + 1,))}
    parts = _with_arrays(parts, layout)
    matrix = csr_array((parts["values"], parts["columns"], parts["starts"]), shape)
    matrix.check_format(full_check=True)
    return matrix


def _restore_inference(content: Content, shape: tuple[int, int], schema: Schema) -> Inference:
    """The fields that an earlier format lacks have defaults."""
    terms = shape[0], 1 + shape[1]
    layout: Layout = {"covariance": ("f", (math.prod(terms),) * 2), "limits": ("i", terms)}
    layout["effect_limits"] = "i", np.shape(schema.effects)  # type: ignore[arg-type]
    return Inference(**_with_arrays(content, layout))


def _restore_errors(content: Content | None, count: int, shape: tuple[int, int]) -> Errors | None:
    layout: Layout = dict.fromkeys(Errors._fields, ("fi", (count,)))
    layout["covariance"] = "f", (count, *[shape[0] * (1 + shape[1])] * 2)
    return None if content is None else Errors(**_with_arrays(content, layout))


def _restore_unidentified(
    content: Content, schema: Schema, shape: tuple[int, ...]
) -> Unidentified | None:
    layout = {
        "stand_ins": ("f", (*shape[:-1], 1 + shape[-1])),
        "is_absent": ("b", (*shape[:-2], schema.n_levels)),
    }
    parts = content.pop("unidentified", None)
    return parts and Unidentified(**_with_arrays(parts, layout))


def _with_arrays(content: Content, layout: Layout) -> Content:
    """Reads the arrays, once they are all known to fit."""
    for name, value in content.items():
        if isinstance(value, Member) or (name in layout and value is not None):
            kinds, shape = layout.get(name, ("", ()))
            if value.dtype.kind not in kinds or value.shape != shape:
                raise ValueError("its arrays do not fit its columns and classes")
    return {
        name: value.read() if isinstance(value, Member) else value
        for name, value in content.items()
    }


RESTORERS: dict[str, Callable[[Any], Any]] = {
    "model": _restore_model,
    "models": _restore_models,
    "ordinal": partial(_restore_model, kind=OrdinalModel),
    "conditional": partial(_restore_model, kind=ConditionalModel),
}
