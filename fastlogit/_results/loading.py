"""Results from their files, of this format or an earlier one."""

from __future__ import annotations

import io
import math
import os
import zipfile
from contextlib import nullcontext
from typing import IO, Any

import numpy as np

from .._data.schema import Schema
from .._objective.registry import FAMILIES, find_family, model_class
from .._solvers.control import Iteration
from .archive import VERSION, File, require_binary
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
    kinds = ["model", "models", *(family for family in FAMILIES if family != "logit")]
    try:
        file.seek(0, os.SEEK_END)
        size = file.tell()
        with zipfile.ZipFile(file) as archive:
            reader = Reader(archive, size)
            document = reader.document()
            version, kind = document["version"], document["kind"]
            if version <= VERSION and kind in kinds:
                restore = _restore_models if kind == "models" else _restore_model
                return restore(reader.decode(document["content"]))
    except ImportError:
        raise
    except MemoryError:
        raise ValueError(f"{name} is damaged, or is too large for the memory here.") from None
    except Exception as error:  # Damage surfaces as almost any error of zipfile, JSON or NumPy.
        raise ValueError(f"{name} is damaged, or is not a fastlogit file: {error}") from error
    raise ValueError(
        f"{name} comes from a later version of fastlogit: it holds {kind!r} in format {version}, "
        f"and this one reads {', '.join(map(repr, kinds))} up to format {VERSION}. Upgrade it."
    )


def _restore_model(content: Content) -> Model:
    content.setdefault("gap", math.nan)  # Format 1 lacks these two.
    content.setdefault("separating", ())
    record = content.pop("inference")
    if "threshold_errors" in content:  # Format 3 has them beside the thresholds.
        record["threshold_errors"] = content.pop("threshold_errors")
    schema, shape, n_thresholds = _restore_schema(content, record)
    unidentified = _restore_unidentified(content, schema, shape, n_thresholds)
    inference = _restore_inference(record, shape, schema, n_thresholds)
    history = tuple(Iteration(*iteration) for iteration in content.pop("history"))
    layout: Layout = {"coef": ("f", shape), "intercept": ("f", shape[:1])}
    content.setdefault("thresholds", np.zeros(0))  # Before format 4, only some models have them.
    content = _with_arrays(content, layout | {"thresholds": ("f", (n_thresholds,))})
    return (model_class(inference.family) or Model)(
        **content, history=history, _schema=schema, _inference=inference, _unidentified=unidentified
    )


def _restore_models(content: Content) -> Models:
    sparse = content.pop("coef") if isinstance(content["coef"], dict) else None
    (count,), shared = content["status"].shape, content.pop("method")
    schema, shape, n_thresholds = _restore_schema(content, shared)
    unidentified = _restore_unidentified(content, schema, (count, *shape), n_thresholds)
    method = _restore_inference(shared, shape, schema, n_thresholds)
    records = {
        index: _restore_inference(record, shape, schema, n_thresholds)
        for index, record in content.pop("records").items()
    }
    errors = _restore_errors(content.pop("errors", None), count, shape)
    each = {"status": "U", "groups": LABELS, "objective": "f", "gap": "f"}
    each |= dict.fromkeys(["n_iter", "n_passes", "n_dropped"], "i")
    layout: Layout = {name: (kinds, (count,)) for name, kinds in each.items()}
    layout |= {"coef": ("f", (count, *shape)), "intercept": ("f", (count, shape[0]))}
    layout |= {"totals": ("f", (count, 2)), "thresholds": ("f", (count, n_thresholds))}
    content.setdefault("thresholds", np.zeros((count, 0)))  # Before format 4.
    content = _with_arrays(content, layout)
    if sparse is not None:
        content["coef"] = _restore_sparse(sparse, (count * shape[0], shape[1]))
    content.setdefault("gap", np.full(count, np.nan))  # Format 1 lacks these three.
    content.setdefault("separating", {})
    content.setdefault("n_dropped", np.zeros(count, int))
    totals, names = content.pop("totals"), content.pop("group_names", ())
    return Models(
        **content,
        _schema=schema,
        _method=method,
        _totals=totals,
        _records=records,
        _unidentified=unidentified,
        _errors=errors,
        _group_names=names,
    )


def _restore_schema(content: Content, record: Content) -> tuple[Schema, tuple[int, int], int]:
    """And the shape of one model's `coef`, and its number of thresholds. It reads the classes."""
    schema, (n_classes,) = Schema(**content.pop("schema")), content["classes"].shape
    family = find_family(record.get("family", "logit"))
    if schema.absorbed or schema.effects is not None:
        size = sum(len(schema.levels[column]) for column in set(schema.absorbed))
        schema.effects = _with_arrays({"all": schema.effects}, {"all": ("f", (size,))})["all"]
    if schema.formula is not None:
        from .._data.formula.expansion import Formula

        schema.formula = Formula.restore(schema.formula, schema)
    shape = family.of(n_classes).n_scores, schema.n_features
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
    return schema, shape, n_classes - 1 if family.is_ordered else 0


def _restore_sparse(parts: Content, shape: tuple[int, int]) -> Any:
    from scipy.sparse import csr_array

    size = parts["values"].shape[:1]
    layout = {"values": ("f", size), "columns": ("i", size), "starts": ("i", (shape[0] + 1,))}
    parts = _with_arrays(parts, layout)
    matrix = csr_array((parts["values"], parts["columns"], parts["starts"]), shape)
    matrix.check_format(full_check=True)
    return matrix


def _restore_inference(
    content: Content, shape: tuple[int, int], schema: Schema, n_thresholds: int
) -> Inference:
    """The fields that an earlier format lacks have defaults."""
    terms = shape[0], 1 + shape[1]
    layout: Layout = {"covariance": ("f", (math.prod(terms),) * 2), "limits": ("i", terms)}
    layout["effect_limits"] = "i", np.shape(schema.effects)  # type: ignore[arg-type]
    layout |= {
        "threshold_errors": ("f", (n_thresholds,)),
        "threshold_limits": ("i", (n_thresholds,)),
    }
    return Inference(**_with_arrays(content, layout))


def _restore_errors(content: Content | None, count: int, shape: tuple[int, int]) -> Errors | None:
    layout: Layout = dict.fromkeys(Errors._fields, ("fi", (count,)))
    layout["covariance"] = "f", (count, *[shape[0] * (1 + shape[1])] * 2)
    return None if content is None else Errors(**_with_arrays(content, layout))


def _restore_unidentified(
    content: Content, schema: Schema, shape: tuple[int, ...], n_thresholds: int
) -> Unidentified | None:
    layout = {
        "stand_ins": ("f", (*shape[:-1], 1 + shape[-1])),
        "is_absent": ("b", (*shape[:-2], schema.n_levels)),
        "thresholds": ("f", (*shape[:-2], n_thresholds)),
    }
    if (parts := content.pop("unidentified", None)) is None:
        return None
    parts.setdefault("thresholds", np.zeros((*shape[:-2], 0)))  # Before format 4.
    return Unidentified(**_with_arrays(parts, layout))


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
