"""Results from their files, of this format or an earlier one."""

from __future__ import annotations

import io
import json
import math
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .._data.schema import Schema
from .._solvers.control import Iteration
from .archive import DOCUMENT, VERSION, decode
from .model import Model
from .models import Models
from .record import Inference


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
                content = decode(document["content"], archive)
                return RESTORERS[kind](_from_format_1(kind, content) if version == 1 else content)
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # Damage surfaces as almost any error of zipfile, JSON or NumPy.
        raise ValueError(f"{name} is damaged, or is not a fastlogit file: {error}") from error
    raise ValueError(
        f"{name} comes from a later version of fastlogit: it holds {kind!r} in format {version}, "
        f"and this one reads {', '.join(map(repr, RESTORERS))} up to format {VERSION}. Upgrade it."
    )


def _from_format_1(kind: str, content: dict[str, Any]) -> dict[str, Any]:
    """It had no gaps and no separating features. Its records lack `limits`, which is then None."""
    if kind == "model":
        return content | {"gap": math.nan, "separating": ()}
    return content | {"gap": np.full(len(content["coef"]), np.nan), "separating": {}}


def _restore_model(content: dict[str, Any]) -> Model:
    history = tuple(Iteration(*iteration) for iteration in content.pop("history"))
    schema, inference = Schema(**content.pop("schema")), Inference(**content.pop("inference"))
    model = Model(**content, history=history, _schema=schema, _inference=inference)
    n_scores = 1 if len(model.classes) == 2 else len(model.classes)
    count = len(schema.features)
    shapes = [
        (model.coef, (n_scores, count)),
        (model.intercept, (n_scores,)),
        (inference.covariance, (n_scores * (1 + count),) * 2),
        (inference.limits, (n_scores, 1 + count)),
    ]
    if any(array is not None and array.shape != shape for array, shape in shapes):
        raise ValueError("its arrays do not fit its columns and classes")
    return model


def _restore_models(content: dict[str, Any]) -> Models:
    schema, method = Schema(**content.pop("schema")), Inference(**content.pop("method"))
    records = {i: Inference(**record) for i, record in content.pop("records").items()}
    totals = content.pop("totals")
    return Models(**content, _schema=schema, _method=method, _totals=totals, _records=records)


RESTORERS: dict[str, Callable[[Any], Any]] = {"model": _restore_model, "models": _restore_models}
