"""Saved results: a zip file of one JSON document and its arrays. Nothing in it is ever run."""

from __future__ import annotations

import datetime as dt
import io
import json
import os
import zipfile
from collections.abc import Callable
from dataclasses import fields
from decimal import Decimal
from importlib import import_module
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

import numpy as np

from .._data.schema import Schema
from .record import Inference

VERSION = 2
DOCUMENT = "fastlogit.json"


def write_archive(path: str | os.PathLike[str], kind: str, content: Any) -> None:
    """`content` nests lists, tuples, dicts, arrays and labels. Records come back as dicts."""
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


def describe(result: Any) -> dict[str, Any]:
    """A dataclass's fields, whose names without a leading underscore are part of the format."""
    return {field.name.lstrip("_"): getattr(result, field.name) for field in fields(result)}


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
    if isinstance(value, Schema | Inference):
        value = describe(value) if isinstance(value, Schema) else value._asdict()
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


def decode(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, list):
        return [decode(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    ((name, parts),) = value.items()
    if name == "array":  # Reading the whole member first checks its CRC.
        stream = io.BytesIO(archive.read(f"{parts}.npy"))
        return np.lib.format.read_array(stream, allow_pickle=False)
    return TYPES[name][1](*decode(parts, archive))
