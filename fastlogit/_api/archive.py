"""Saved results: a zip file of one JSON document and its arrays. Nothing in it is ever run."""

from __future__ import annotations

import datetime as dt
import io
import json
import os
import zipfile
from collections.abc import Callable
from decimal import Decimal
from importlib import import_module
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

import numpy as np

from .._data.schema import Schema
from .._inference.record import Inference
from .._solvers.control import Iteration
from .model import Model
from .models import Models

VERSION = 1
DOCUMENT = "fastlogit.json"


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. It runs no code from the file.

    Raises
    ------
    ValueError : if the file is damaged, is not fastlogit's, or comes from a later version
    """
    stream, name = io.BytesIO(Path(path).read_bytes()), os.fspath(path)
    try:
        with zipfile.ZipFile(stream) as archive:
            document = json.loads(archive.read(DOCUMENT))
            version, kind = document["version"], document["kind"]
            if version <= VERSION and kind in RESTORERS:
                return RESTORERS[kind](_decode(document["content"], archive))
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # Damage surfaces as almost any error of zipfile, JSON or NumPy.
        raise ValueError(f"{name} is damaged, or is not a fastlogit file: {error}") from error
    raise ValueError(
        f"{name} comes from a later version of fastlogit: it holds {kind!r} in format {version}, "
        f"and this one reads {', '.join(map(repr, RESTORERS))} in format {VERSION}. Upgrade it."
    )


def write_archive(path: str | os.PathLike[str], kind: str, content: Any) -> None:
    """`content` nests lists, tuples, dicts, arrays and labels. `RESTORERS[kind]` gets it back."""
    arrays: list[np.ndarray] = []
    document = {"version": VERSION, "kind": kind, "content": _encode(content, arrays)}
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save, because there is no folder {target.parent}.")
    draft = target.with_name(f".fastlogit-{uuid4().hex}")
    try:
        with draft.open("xb") as file:
            if target.is_file():
                draft.chmod(target.stat().st_mode)
            with zipfile.ZipFile(file, "w") as archive:
                # A bare ZipInfo has a fixed date, so that equal models give equal files.
                archive.writestr(zipfile.ZipInfo(DOCUMENT), json.dumps(document))
                for index, array in enumerate(arrays):
                    with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def describe_schema(schema: Schema) -> dict[str, Any]:
    return {name: getattr(schema, name) for name in ("n_columns", "names", "levels", "baselines")}


def describe_model(model: Model) -> dict[str, Any]:
    plain = "coef", "intercept", "classes", "status", "objective", "n_passes", "aliased"
    return {name: getattr(model, name) for name in plain} | {
        "history": [list(iteration) for iteration in model.history],
        "schema": describe_schema(model._schema),
        "inference": model._inference._asdict(),
    }


def restore_model(content: dict[str, Any]) -> Model:
    history = tuple(Iteration(*iteration) for iteration in content.pop("history"))
    schema, inference = Schema(**content.pop("schema")), Inference(**content.pop("inference"))
    model = Model(**content, history=history, _schema=schema, _inference=inference)
    width = 1 if len(model.classes) == 2 else len(model.classes)
    count = len(schema.features)
    if (model.coef.shape, model.intercept.shape) != ((width, count), (width,)) or (
        model.covariance is not None and model.covariance.shape != (width * (1 + count),) * 2
    ):
        raise ValueError("its arrays do not fit its columns and classes")
    return model


RESTORERS: dict[str, Callable[[Any], Any]] = {"model": restore_model, "models": Models.restore}


def _pandas(name: str) -> Callable[..., Any]:
    return lambda *parts: getattr(import_module("pandas"), name)(*parts)


def _objects(*items: Any) -> np.ndarray:
    return np.fromiter(items, object, len(items))


# What JSON lacks, by the name of its type: (how to take it apart, how to put it together).
TYPES: dict[str, tuple[Callable[[Any], Any], Callable[..., Any]]] = {
    "tuple": (list, lambda *items: items),
    "dict": (lambda v: map(list, v.items()), lambda *pairs: dict(pairs)),
    "ndarray": (np.ndarray.tolist, _objects),
    "bytes": (lambda v: [v.hex()], bytes.fromhex),
    "Decimal": (lambda v: [str(v)], Decimal),
    "UUID": (lambda v: [str(v)], UUID),
    "date": (lambda v: [v.isoformat()], dt.date.fromisoformat),
    "time": (lambda v: [v.isoformat()], dt.time.fromisoformat),
    "datetime": (lambda v: [v.isoformat()], dt.datetime.fromisoformat),
    "timedelta": (lambda v: [v.days, v.seconds, v.microseconds], dt.timedelta),
    "datetime64": (lambda v: [np.array(v)], lambda array: array[()]),
    "timedelta64": (lambda v: [np.array(v)], lambda array: array[()]),
    "Timestamp": (lambda v: [v.isoformat()], _pandas("Timestamp")),
    "Timedelta": (lambda v: [v.to_timedelta64()], _pandas("Timedelta")),
    "Period": (lambda v: [str(v), v.freqstr], _pandas("Period")),
    "Interval": (lambda v: [v.left, v.right, v.closed], _pandas("Interval")),
}


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, np.generic) and value.dtype.kind in "biufSU":
        value = float(value) if value.dtype.kind == "f" else value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if (name := type(value).__name__) not in TYPES:
        raise TypeError(
            f"Cannot save the label or level {value!r}, of type {name}. "
            "Convert such values to strings or numbers before the fit."
        )
    return {name: _encode(list(TYPES[name][0](value)), arrays)}


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, list):
        return [_decode(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    ((name, parts),) = value.items()
    if name == "array":  # Reading the whole member first checks its CRC.
        stream = io.BytesIO(archive.read(f"{parts}.npy"))
        return np.lib.format.read_array(stream, allow_pickle=False)
    return TYPES[name][1](*_decode(parts, archive))
