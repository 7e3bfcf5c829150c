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
from typing import IO, Any
from uuid import UUID, uuid4

import numpy as np

from .._data.schema import Schema
from .record import Errors, Inference, Unidentified

VERSION = 4
DOCUMENT = "fastlogit.json"

File = str | os.PathLike[str] | IO[bytes]


def largest_document(array_bytes: int) -> int:
    """Its names, levels and records each go with some coefficients, so they grow with those."""
    return 32_000_000 + 500 * array_bytes


def write_archive(path: File, kind: str, content: Any) -> None:
    """`content` nests lists, tuples, dicts, arrays and labels. Records come back as dicts."""
    arrays: list[np.ndarray] = []
    document = json.dumps({"version": VERSION, "kind": kind, "content": _encode(content, arrays)})
    if len(document) > largest_document(sum(array.nbytes for array in arrays)):
        raise ValueError("Cannot save, because the levels are too long. Fit with shorter ones.")
    if not isinstance(path, str | os.PathLike):
        return _write(require_binary(path, "write"), document, arrays)
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save, because there is no folder {target.parent}.")
    draft = target.with_name(f".fastlogit-{uuid4().hex}")
    try:
        with draft.open("xb") as file:
            if target.is_file():
                draft.chmod(target.stat().st_mode)
            _write(file, document, arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def require_binary(file: Any, method: str) -> IO[bytes]:
    if not hasattr(file, method) or isinstance(file, io.TextIOBase):
        raise TypeError(f"path must be a path or a file in binary mode, not {type(file).__name__}.")
    return file


def _write(file: IO[bytes], document: str, arrays: list[np.ndarray]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so that equal models give equal files.
        archive.writestr(zipfile.ZipInfo(DOCUMENT), document)
        for index, array in enumerate(arrays):
            with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def describe(result: Any) -> dict[str, Any]:
    """A dataclass's fields, whose names without a leading underscore are part of the format."""
    saved = (field.name for field in fields(result) if field.metadata.get("saved", True))
    return {name.lstrip("_"): getattr(result, name) for name in saved}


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
    if isinstance(value, Schema) and value.formula is not None:
        value.formula.require_saveable()
        value = describe(value) | {"formula": value.formula.describe()}
    elif isinstance(value, Schema | Inference | Unidentified | Errors):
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
