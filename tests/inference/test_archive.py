import datetime as dt
import io
import json
import os
import pickle
import tracemalloc
import zipfile
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from helpers import fit_arguments
from numpy.testing import assert_allclose, assert_array_equal

import fastlogit
from fastlogit._results import archive

FIXTURE = Path(__file__).with_name("format_1.fastlogit")  # Never write this file again.
X, Y = fit_arguments().values()
PAIRS = [
    [False, True],
    [3, 2**60],
    [1.0, 2.0],
    ["no", "sí"],
    [b"a", b"\xff"],
    [Decimal("1.5"), Decimal("2.5")],
    [UUID(int=1), UUID(int=2)],
    [dt.date(2020, 1, 1), dt.date(2021, 1, 1)],
    [dt.time(1), dt.time(2)],
    [dt.timedelta(1), dt.timedelta(2, 3)],
    [dt.datetime(2020, 1, 1, 5), dt.datetime(2021, 1, 1)],
    [np.datetime64("2020-01-01"), np.datetime64("2021-01-01")],
    [pd.Timestamp(1, tz="UTC"), pd.Timestamp(2, tz="UTC")],
    [pd.Timedelta(1), pd.Timedelta(2)],
    [pd.Period("2020Q1"), pd.Period("2020Q2")],
    [pd.Interval(0, 1.5), pd.Interval(1.5, 3)],
]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.fastlogit"


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: type(pair[0]).__name__)
def test_labels_and_levels_survive(pair, file):
    codes = np.where(X[:, 2] > 1, -1, X[:, 1] > 0)
    table = pd.DataFrame({"level": pd.Categorical.from_codes(codes, pair), "x": X[:, 0]})
    model = fastlogit.fit(table, np.array(pair)[Y], covariance="robust")
    model.save(file)
    for copy in (fastlogit.load(file), pickle.loads(pickle.dumps(model))):
        assert copy.classes.dtype == model.classes.dtype
        assert_array_equal(copy.predict(table), model.predict(table))
        assert_array_equal(copy.predict_proba(table), model.predict_proba(table))
        assert_array_equal(copy.covariance, model.covariance)
        assert (str(copy.summary()), copy.history) == (str(model.summary()), model.history)


def test_format_1_still_loads():
    """Fitted to the counts (no, yes): 30, 10 for level a, and 10, 20 for level b."""
    model = fastlogit.load(FIXTURE)
    table = pd.DataFrame({"group": ["a", "b"]})
    assert list(model.predict(table)) == ["no", "yes"]
    assert_allclose(model.predict_proba(table)[:, 1], [1 / 4, 2 / 3])
    summary = model.summary()
    assert summary.terms == ("intercept", "group[b]")
    assert_allclose(summary.std_error[0, 1] ** 2, 1 / 30 + 1 / 10 + 1 / 10 + 1 / 20)


def test_format_3_still_loads():
    """The first counts as sampling weights of four rows, an offset of 1, and a dropped row."""
    model = fastlogit.load(FIXTURE.with_name("format_3.fastlogit"))  # Never write it again either.
    table = pd.DataFrame({"group": ["a", "b"]})
    assert_allclose(model.predict_proba(table, offset=1)[:, 1], [1 / 4, 2 / 3])
    with pytest.raises(ValueError, match="needs one to predict"):
        model.predict(table)
    assert (model.n_dropped, model.summary().n) == (1, 4)
    assert_allclose(model.summary().std_error[0] ** 2, [2, 4])  # A row of each class adds 1.


def test_format_3_of_other_kinds_still_loads():
    """Each has a closed form. Never write these again."""
    formula, sparse, ordinal, conditional, absorbed = (
        fastlogit.load(FIXTURE.with_name(f"format_3_{kind}.fastlogit"))
        for kind in ("formula", "sparse", "ordinal", "conditional", "absorbed")
    )
    # The first counts, at doses of 1 and e, and at an x of 0 and 1 with y and its opposite.
    assert_allclose(formula.predict_proba(pd.DataFrame({"dose": [1, np.e]}))[:, 1], [1 / 4, 2 / 3])
    assert_allclose(sparse.coef.toarray(), np.log(6) * np.array([[1, 0], [-1, 0]]), 1e-6)
    # One, two and three rows of the levels, with no column.
    assert_allclose(ordinal.predict_proba(np.empty((1, 0))), [[1 / 6, 2 / 6, 3 / 6]])
    assert_allclose(ordinal.summary().std_error[0] ** 2, [1 + 1 / 5, 2 / 3])
    # In three pairs of four the case is the exposed one. Absorbing doubles the coefficient.
    assert_allclose([conditional.coef, absorbed.coef / 2], np.log(3))
    assert_allclose(conditional.summary().std_error[0, 1] ** 2, 1 + 1 / 3)
    assert_allclose(absorbed.predict_proba(pd.DataFrame({"x": [1], "pair": ["d"]}))[0, 1], 3 / 4)


def test_format_4_still_loads():
    """A flag on the lowest level's only row, and then 1, 2 and 3 rows. Never write these again."""
    model = fastlogit.load(FIXTURE.with_name("format_4_ordinal.fastlogit"))
    assert_allclose(
        model.predict_proba([[0], [1]]), [[0, 1 / 6, 2 / 6, 3 / 6], [1, 0, 0, 0]], atol=1e-9
    )
    summary = model.summary()
    assert_allclose(summary.coef[0], [-np.inf, -np.log(5), 0, -np.inf], atol=1e-9)
    assert_allclose(summary.std_error[0] ** 2, [np.nan, 1 + 1 / 5, 2 / 3, np.nan])
    # With no column: those six rows, and then one row and three that lack the middle level.
    models = fastlogit.load(FIXTURE.with_name("format_4_many_ordinal.fastlogit"))
    expected = [[1 / 6, 2 / 6, 3 / 6], [1 / 4, 0, 3 / 4]]
    assert_allclose(models.predict_proba(np.empty((1, 0)))[:, 0], expected)
    assert isinstance(models[1], fastlogit.OrdinalModel)


def test_format_1_migrates_and_saves_as_the_present_format(file):
    old = fastlogit.load(FIXTURE)
    old.save(file)
    with zipfile.ZipFile(file) as saved:
        assert json.loads(saved.read(archive.DOCUMENT))["version"] == 4
    for model in (old, fastlogit.load(file)):
        assert np.isnan(model.gap)
        assert (model.converged, model.separating, model._inference.limits) == (True, (), None)
        assert (str(model.summary()), model.history) == (str(old.summary()), old.history)


def test_the_gap_and_the_limits_survive(file):
    model = fastlogit.fit(X, Y)
    limits = np.array([[0, 1, 0, -1, 0]], np.int8)
    model.gap, model.separating = 1e-9, ("x0", "x2")
    model._inference = model._inference._replace(limits=limits)
    model.save(file)
    copy = fastlogit.load(file)
    assert (copy.gap, copy.separating) == (1e-9, ("x0", "x2"))
    assert_array_equal(copy._inference.limits, limits, strict=True)

    model._inference = model._inference._replace(limits=limits[:, 1:])
    model.save(file)
    with pytest.raises(ValueError, match="do not fit"):
        fastlogit.load(file)


def test_a_model_holds_no_rows():
    model = fastlogit.fit(**fit_arguments(20_000, extras=True), clusters=np.arange(20_000) // 2)
    assert len(pickle.dumps(model)) < 4000


def test_damage_is_never_silent(file):
    whole, expected = FIXTURE.read_bytes(), str(fastlogit.load(FIXTURE).summary())
    for place in range(0, len(whole), 11):
        file.write_bytes(whole[:place])
        with pytest.raises(ValueError, match="damaged"):
            fastlogit.load(file)
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            assert str(fastlogit.load(file).summary()) == expected
        except ValueError as error:
            assert "damaged" in str(error)


def test_a_later_version_is_named(file, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "VERSION", archive.VERSION + 1)
        fastlogit.fit(X, Y).save(file)
    with pytest.raises(ValueError, match="later version"):
        fastlogit.load(file)


def test_pickled_arrays_are_refused(file):
    pickled = io.BytesIO()
    np.save(pickled, np.array([[1.0]], object))
    with zipfile.ZipFile(FIXTURE) as source, zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            target.writestr(name, pickled.getvalue() if name == "0.npy" else source.read(name))
    with pytest.raises(ValueError, match="allow_pickle"):
        fastlogit.load(file)


def test_a_failed_save_leaves_the_old_file(file, monkeypatch):
    def fail(descriptor):
        raise OSError("disk full")

    file.write_text("old")
    with pytest.raises(TypeError, match="Fraction"):
        fastlogit.fit(X, np.array([Fraction(1, 3), Fraction(2, 3)])[Y]).save(file)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        fastlogit.fit(X, Y).save(file)
    assert [path.read_text() for path in file.parent.iterdir()] == ["old"]


class Pipe(io.RawIOBase):
    """A file that cannot seek."""

    def __init__(self, content=b""):
        self.content = io.BytesIO(content)

    def write(self, data):
        return self.content.write(data)

    def readinto(self, buffer):
        return self.content.readinto(buffer)


def test_file_objects_serve_as_paths():
    model, buffer, pipe = fastlogit.fit(X, Y), io.BytesIO(), Pipe()
    model.save(buffer)
    model.save(pipe)
    for source in (buffer, Pipe(pipe.content.getvalue())):
        assert_array_equal(fastlogit.load(source).coef, model.coef)
    assert not buffer.closed
    for call in (model.save, fastlogit.load):
        with pytest.raises(TypeError, match="binary mode"):
            call(io.StringIO())


def array_file(shape, stored, dtype="<f8"):
    header = io.BytesIO()
    description = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, description)
    return header.getvalue() + bytes(stored)


def edited_document(text, old, new):
    assert old in text
    return text.replace(old, new)


TAMPERING = {
    "inflated": ("0.npy", lambda old: array_file((1, 10**7), 8 * 10**7), zipfile.ZIP_DEFLATED),
    "huge": ("0.npy", lambda old: array_file((1, 10**7), 8 * 10**7), zipfile.ZIP_STORED),
    "huge header": ("0.npy", lambda old: array_file((1, 10**12), 8), zipfile.ZIP_STORED),
    "huge intercept": ("1.npy", lambda old: array_file((10**7,), 8 * 10**7), zipfile.ZIP_STORED),
    "other shape": ("1.npy", lambda old: array_file((3,), 24), zipfile.ZIP_STORED),
    "empty items": ("2.npy", lambda old: array_file((10**12,), 0, "<U0"), zipfile.ZIP_STORED),
    "huge document": (archive.DOCUMENT, lambda old: old + b" " * 8 * 10**7, zipfile.ZIP_STORED),
    "huge schema": (
        archive.DOCUMENT,
        lambda old: edited_document(old, b'"n_columns", 4', b'"n_columns", 4000000000'),
        zipfile.ZIP_STORED,
    ),
}


@pytest.mark.parametrize("kind", TAMPERING)
@pytest.mark.parametrize("many", [False, True])
def test_a_file_that_does_not_add_up_is_refused_unread(kind, many, file):
    whole, (member, change, compression) = io.BytesIO(), TAMPERING[kind]
    (fastlogit.fit_many(X, [Y, 1 - Y]) if many else fastlogit.fit(X, Y)).save(whole)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            if name == member:
                target.writestr(name, change(source.read(name)), compression, 1)
            else:
                target.writestr(name, source.read(name))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="damaged"):
            fastlogit.load(file)
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()
        file.unlink()
