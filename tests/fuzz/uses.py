"""Judges a model in use: its predictions, its dropped rows, its saved copy and its exports."""

import io
from dataclasses import replace

import numpy as np

import fastlogit

from .calls import stored
from .case import TABLES, as_dense, or_ones
from .findings import Finding
from .verdicts import SETTLED

PREDICTED = 1e-9  # What a row that is predicted perfectly may lose, for each unit of weight.
EXPORTS = {"logit", "firth"}
MOST_EXPORTED = 60  # Features. SQL of more takes long to write.


def _X(case):
    """Those of its rows that have weight, in float64."""
    storage = "C" if case.storage == "float32" else case.storage
    case = replace(case, storage=storage).take(np.flatnonzero(or_ones(case.weights, case.n)))
    return case, stored(case)


def _log_probabilities(model, case, X):
    if case.model != "conditional":
        return model.predict_log_proba(X, offset=case.offset)
    successes = np.bincount(case.strata, case.counts[0, :, 1])[case.strata]
    return model.predict_log_proba(X, case.strata, offset=case.offset, successes=successes)


def judge_predictions(case, verdict):
    """They must be those of the point that the oracle judged."""
    point, rows = verdict.point, np.flatnonzero(or_ones(case.weights, case.n))
    if point is None or verdict.model.status not in SETTLED:
        return
    case, X = _X(case)
    logs = _log_probabilities(verdict.model, case, X)
    if case.model == "conditional":
        loss, right = point.problem.loss, case.counts[0, :, 1].copy()
        chances = loss.chances(point.scores)[1].astype(float)
        right[np.searchsorted(rows, point.problem.rows)] -= chances @ loss.swaps
        error = abs(np.exp(logs) - right).max()
        if not error <= 1e-7 + 100 * point.rounding / loss.group_weights.min():
            yield Finding("wrong prediction", f"a probability is off by {error:.1e}")
        return
    counts = case.counts[0] * or_ones(case.weights, case.n)[:, None]
    loss = -(counts * np.where(counts > 0, logs, 0)).sum()
    if not abs(loss - point.loss) <= 100 * point.rounding + PREDICTED * counts.sum():
        yield Finding("wrong prediction", f"they lose {loss!r}, for {float(point.loss)!r}")


def judge_dropped_rows(case, verdict):
    """Those of groups and levels that never vary, and those that effects predict together."""
    model, diagnosis = verdict.model, verdict.diagnosis
    if diagnosis is None or model.status not in SETTLED:
        return
    least = most = np.count_nonzero(or_ones(case.weights, case.n)) - len(verdict.problem.rows)
    if case.model == "absorbed":
        most += np.isinf(diagnosis.limit.offset).sum()
        least = most if diagnosis.separating == set() else least
    if not least <= model.n_dropped <= most:
        yield Finding("wrong", f"n_dropped is {model.n_dropped}, for {least} to {most}")


def judge_infinite_effects(case, model):
    """An absorbed level whose outcome never varies has an infinite effect, on its own side."""
    counts = case.counts[0] * or_ones(case.weights, case.n)[:, None]
    for factor, codes in enumerate(case.factors):
        failures, successes = (np.bincount(codes, own) > 0 for own in counts.T)
        for code in np.flatnonzero(failures != successes):
            effect = model.effects[f"f{factor}"][code]
            if effect != (np.inf if successes[code] else -np.inf):
                yield Finding("wrong", f"level {code} of f{factor} never varies, but has {effect}")


def judge_saved(case, model):
    file = io.BytesIO()
    model.save(file)
    file.seek(0)
    case, X = _X(case)

    def figures(each):
        summary = each.summary()
        return {
            "status": (each.status, each.aliased, each.separating, each.n_dropped),
            "objective": (each.objective, each.gap),
            "summary": (summary.coef, summary.std_error),
            "effects": each.effects,
            "predictions": _log_probabilities(each, case, X),
        }

    loaded = figures(fastlogit.load(file))
    for name, values in figures(model).items():
        try:
            np.testing.assert_equal(loaded[name], values)
        except AssertionError:
            yield Finding("unequal", f"saved and loaded: {name}")


def judge_exported(case, verdict, rng):
    model, point = verdict.model, verdict.point
    if point is None or case.model not in EXPORTS or len(model.feature_names) > MOST_EXPORTED:
        return
    case, X = _X(case)
    if case.storage in TABLES:
        columns = {name: np.asarray(X[name]) for name in X.columns}
    else:
        columns = {f"x{j}": values for j, values in enumerate(as_dense(case.numeric).T)}
    export = _by_sql if rng.random() < 0.5 else _by_onnx
    try:
        exported = export(model, case, columns)
    except ModuleNotFoundError:  # Both need optional packages.
        return
    sizes = abs(point.problem.A) @ abs(point.theta).astype(float)
    error = abs(exported - np.exp(_log_probabilities(model, case, X))).max()
    if not error <= 1e-12 + 100 * np.finfo(float).eps * sizes.max():
        yield Finding("unequal", f"exported{export.__name__.replace('_', ' ')}: off by {error:.1e}")


def _by_sql(model, case, columns):
    import duckdb
    import pandas

    names = None
    if case.offset is not None:
        offsets = {f"o{k}": own for k, own in enumerate(case.offset.reshape(case.n, -1).T)}
        columns, names = columns | offsets, list(offsets) if len(offsets) > 1 else "o0"
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("cases", pandas.DataFrame(columns))
        return np.array(connection.sql(model.to_sql("cases", offset=names)).fetchall())


def _by_onnx(model, case, columns):
    import onnxruntime

    if case.storage in TABLES:
        inputs = {name: values[:, None] for name, values in columns.items()}
    else:
        inputs = {"X": as_dense(case.numeric)}
    if case.offset is not None:
        inputs["offset"] = case.offset.reshape(case.n, -1)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString(), settings)
    wanted = {each.name: inputs[each.name] for each in session.get_inputs()}
    return session.run(["probabilities"], wanted)[0]
