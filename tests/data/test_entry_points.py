"""Each kind of ordinary table or call, through each entry point and from each library.

Every entry point is set up to fit the ridge model with l2 = 1, which scikit-learn also gives.
"""

import unicodedata
from contextlib import nullcontext
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from entry_points import (
    ESTIMATORS,
    FUNCTIONS,
    LIBRARIES,
    PER_ROW,
    ROW,
    Entry,
    N,
    entries,
    everywhere,
    from_pandas,
    in_functions,
)
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import linear_model

import fastlogit


@pytest.fixture(autouse=True)
def _dask_keeps_types():
    import dask

    with dask.config.set({"dataframe.convert-string": False, "scheduler": "synchronous"}):
        yield


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"dose": rng.normal(size=N).round(3), "site": rng.choice(list("abc"), N)})
    return frame.assign(y=(frame.dose + (frame.site == "b") > rng.logistic(size=N)).astype(int))


def ridge(frame, weights=None, **options):
    """(intercept, coefficients) by scikit-learn, from dummies."""
    X = pd.get_dummies(frame.drop(columns="y"), dtype=float)
    peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12, **options)
    peer.fit(X, frame.y, weights)
    return np.append(peer.intercept_, peer.coef_)


def assert_fits(model, expected):
    assert_allclose(np.append(model.intercept, model.coef), expected, atol=1e-5)


def with_cell(column, cell):
    return column.astype(str).mask(ROW % 100 == 7, cell)


DISGUISES = {
    "odd cell": (lambda x: with_cell(x, "?"), r"'\?'"),
    "odd whole number": (lambda x: with_cell((x * 20).abs().astype(int), "n/a"), "'n/a'"),
    "decimal commas": (lambda x: x.astype(str).str.replace(".", ","), r"\d,\d"),
    "thousands": (lambda x: (x * 1e4).map("{:,.0f}".format), r"\d,\d"),
    "currency": (lambda x: x.abs().map("${:.2f}".format), r"'\$"),
    "units": (lambda x: (x * 50).map("{:.0f} kg/m2".format), "kg"),
    "percentages": (lambda x: x.map("{:.1%}".format), "%"),
    "dates": (
        lambda x: (pd.Timestamp(2020, 6, 1) + pd.to_timedelta(x * 50, "D")).dt.strftime("%d/%m/%Y"),
        "2020",
    ),
}


@everywhere
@pytest.mark.parametrize("kind", DISGUISES)
def test_numbers_and_dates_held_as_text(entry, table, kind):
    spell, cell = DISGUISES[kind]
    table["dose"] = spell(table.dose)
    with entry.doubts(f"'dose' holds (numbers|dates).*{cell}.*categorical type"):
        entry(table)


@everywhere
def test_codes_and_categorical_types_are_levels(entry, table):
    table["site"] = [f"{1000 + row % 40:05d}" for row in ROW]
    table["sku"] = [f"{row % 25}{'ABCDE'[row % 5]}" for row in ROW]
    table["dose"] = with_cell(table.dose.round(1), "?").astype("category")
    assert_fits(entry(table), ridge(table))


@entries(ESTIMATORS)
def test_estimators_convert_the_text_that_scikit_learn_converts(entry, table):
    with pytest.warns(UserWarning, match="'dose' holds numbers as text. They are converted"):
        assert_fits(entry(table.astype({"dose": str})), ridge(table))


@everywhere
@pytest.mark.parametrize(
    ("words", "cell"),
    [("no yes", ""), ("no yes", "Yes"), ("no yes", "yes "), ("0 1", "NA"), ("no sí", "si\u0301")],
)
def test_dirty_labels(entry, table, words, cell):
    table["y"] = table.y.map(dict(enumerate(words.split()))).mask(ROW >= N - 4, cell)
    with entry.doubts("^y .*categorical type"):
        entry(table)
    assert len(entry(table.astype({"y": "category"})).classes) == 3


@everywhere
@pytest.mark.parametrize("cell", ["", "B ", unicodedata.lookup("FULLWIDTH LATIN SMALL LETTER B")])
def test_dirty_levels(entry, table, cell):
    table["site"] = table.site.mask(ROW >= N - 9, cell)
    with pytest.warns(UserWarning, match=f"'site' has .*{ascii(cell)[1:-1]}".replace("\\", "\\\\")):
        assert_fits(entry(table), ridge(table))


@everywhere
def test_a_few_numbers_with_a_placeholder(entry, table):
    table["site"] = with_cell(table.site.map({"a": 1, "b": 2, "c": 3}), "?")
    with pytest.warns(UserWarning, match=r"'site' is text because of values such as '\?'"):
        entry(table)


@entries(FUNCTIONS.keys() - {"stream", "dask"}, ["pandas"])
def test_an_object_column_is_judged_by_all_its_rows(entry, table):
    late = table.dose.astype(object).mask(ROW < 150, None)
    assert_fits(entry(table.assign(dose=late), missing="drop"), ridge(table[150:]))
    with pytest.raises(TypeError, match="'site' holds int, str"):
        entry(table.assign(site=table.site.astype(object).mask(ROW > 150, 4)))


@from_pandas
@pytest.mark.parametrize("name", ["y", *PER_ROW])
def test_an_index_in_another_order(entry, table, name):
    if entry.is_estimator and name not in ("y", "weights"):
        return
    within_batches = ROW.reshape(3, -1)[:, ::-1].ravel()
    per_row = {"y": table.y} | {name: (table.y + (name != "y")).iloc[within_batches]}
    with entry.doubts(rf"{name} has the index of X in another order.*{name}\.loc\[X\.index\]"):
        entry(table.drop(columns="y"), **per_row)


@from_pandas
def test_an_unrelated_index_pairs_by_position(entry, table):
    assert_fits(entry(table.drop(columns="y").set_axis(3 * ROW + 1), table.y), ridge(table))


@everywhere
def test_per_row_arguments_by_name(entry, table):
    model = entry(table.assign(copies=1 + ROW % 3), weights="copies")
    assert model.feature_names == ("dose", "site[a]", "site[b]", "site[c]")
    assert_fits(model, ridge(table, 1 + ROW % 3))
    with pytest.raises(ValueError, match="y names 'z', but X has no column of that name: 'dose'"):
        entry(table, "z")


@in_functions
@pytest.mark.parametrize("form", [dict, pd.Series])
def test_per_column_options_by_name(entry, table, form):
    model = entry(table, l2=form({"site": 1.0, "dose": 4.0}), bounds=(form({"site": -9.0}), None))
    assert_fits(model, ridge(table.assign(dose=table.dose / 2)) * [1, 0.5, 1, 1, 1])
    assert entry(table, bounds={"dose": (None, 0.25)}).coef[0, 0] == 0.25
    with pytest.raises(ValueError, match="names 'dos', which is not among dose, site"):
        entry(table, l2=form({"dos": 1.0}))


@in_functions
def test_a_start_is_matched_by_name(entry, table):
    other = table[table.site != "a"][["y", "site", "dose"]].assign(extra=lambda t: t.dose**2)
    start = fastlogit.fit(other, "y", l2=1, reference=1)
    assert_fits(entry(table, start=start), ridge(table))


@everywhere
def test_an_ordered_outcome_keeps_its_order(entry, table):
    ordered = pd.Categorical.from_codes(table.y, ["low", "high"], ordered=True)
    frame = table.assign(y=ordered)
    convert = entry.convert
    if convert is pl.from_pandas:
        entry = Entry(entry.name, "polars")
        entry.convert = lambda f: convert(f).cast({"y": pl.Enum(["low", "high"])})
    model = entry(frame)
    assert model.classes.tolist() == (["high", "low"] if entry.is_estimator else ["low", "high"])
    assert_fits(model, ridge(table) * (-1 if entry.is_estimator else 1))
    assert set(model.summary().to_frame()["class"]) == {model.classes[1]}


@in_functions
def test_the_reference_of_two_classes_comes_first(entry, table):
    model = entry(table, reference=1)
    assert model.classes.tolist() == [1, 0]
    assert_fits(model, -ridge(table))
    shares = table.assign(y=np.where(ROW < 100, table.y, 0.25 + table.y / 2))
    assert_allclose(entry(shares, reference=1).coef, -entry(shares).coef, atol=1e-6)


@in_functions
def test_decimals_are_numbers(entry, table):
    table["y"] = np.where(ROW < 100, table.y, 0.25 + table.y / 2)
    decimals = table.assign(
        **{k: table[k].map(lambda v: Decimal(f"{v:.3f}")) for k in ("dose", "y")}
    )
    both = pd.concat([table.assign(y=0), table.assign(y=1)])
    assert_fits(entry(decimals), ridge(both, np.append(1 - table.y, table.y)))


@in_functions
def test_a_model_remembers_its_offset(entry, table):
    model, rows = entry(table.assign(shift=2.0), offset="shift"), entry.convert(table[:5])
    assert_fits(model, ridge(table) - [2, 0, 0, 0, 0])
    with pytest.raises(ValueError, match="fitted with an offset.*offset=0"):
        model.predict(rows)
    by_name = model.decision_function(entry.convert(table[:5].assign(shift=2.0)), "shift")
    assert_allclose(model.decision_function(rows, 0) + 2, by_name)


@in_functions
def test_rows_with_missing_values_may_be_dropped(entry, table):
    holed = table.assign(
        dose=table.dose.mask(ROW % 10 == 1),
        site=table.site.mask(ROW % 10 == 2).mask(ROW == 1, "only beside a gap"),
        y=table.y.map({0: "no", 1: "yes"}).mask(ROW % 10 == 3),
        copies=pd.Series(1 + ROW % 3, dtype="Int64").mask((ROW % 10 == 4) | (ROW >= 200)),
    )
    is_whole = holed.notna().all(axis=1)
    model = entry(holed, weights="copies", missing="drop")
    assert model.n_dropped == N - is_whole.sum() == 180
    assert_fits(model, ridge(table[is_whole], (1 + ROW % 3)[is_whole]))
    assert "left out for missing values: 180" in str(model.summary())
    with pytest.raises(ValueError, match="Every row has a missing value"):
        entry(table.assign(dose=np.nan), missing="drop")


@everywhere
@pytest.mark.parametrize("column", ["dose", "y"])
def test_only_those_that_can_drop_rows_advise_it(entry, table, column):
    table[column] = table[column].astype("Float64").mask(ROW == 7)
    if entry.name == "many":
        with pytest.warns(fastlogit.ConvergenceWarning, match='missing="drop"'):
            assert entry(table).status == "invalid"
        return
    with pytest.raises(ValueError, match="missing.*row 7") as caught:
        entry(table)
    assert ('missing="drop"' in str(caught.value)) != entry.is_estimator


@entries((FUNCTIONS | ESTIMATORS).keys() - {"dask"}, ["pandas"])
@pytest.mark.parametrize(
    "hide",
    [
        lambda y: np.ma.masked_array(y, ROW == 7),
        lambda y: pa.array(y, mask=ROW == 7).dictionary_encode(),
        lambda y: pa.array(y, mask=ROW == 7).dictionary_encode(null_encoding="encode"),
        lambda y: pa.table({"y": pa.array(y, mask=ROW == 7).dictionary_encode()}),
        lambda y: pd.array(y, "boolean") ^ pd.array(np.where(ROW == 7, None, False), "boolean"),
    ],
)
@pytest.mark.filterwarnings("ignore:A column-vector")
def test_masks_and_nulls_are_missing(entry, table, hide):
    X, hidden = table.drop(columns="y"), hide(table.y.to_numpy())
    for per_row in ({"y": hidden}, {"y": table.y, "weights": hidden}):
        with pytest.raises((ValueError, fastlogit.ConvergenceWarning), match="missing"):
            entry(X, **per_row)
    if not entry.is_estimator:
        assert_fits(entry(X, hidden, missing="drop"), ridge(table.drop(index=7)))


@everywhere
def test_class_weight(entry, table):
    for weighting in ("balanced", {0: 3}):
        assert_fits(entry(table, class_weight=weighting), ridge(table, class_weight=weighting))


@in_functions
def test_standardize(entry, table):
    scale = table.dose.std(ddof=0) * 1000
    expected = ridge(table.assign(dose=table.dose * 1000 / scale))
    model = entry(table.assign(dose=table.dose * 1000), standardize=True)
    model.coef[0, 0] *= scale
    assert_fits(model, expected)


@from_pandas
def test_sparse_columns_and_subclasses(entry, table):
    class Frame(pd.DataFrame):
        pass

    dummies = pd.get_dummies(pd.Series(ROW % 7), "shop", sparse=True)
    frame = table[["dose"]].join(dummies).join(table[["site", "y"]]).assign(late=np.sin(ROW))
    model = entry(Frame(frame))
    dense = frame.astype(dict.fromkeys(dummies, float))
    expected = ridge(dense)
    assert model.feature_names[:2] == ("dose", "shop_0")
    assert_fits(model, expected[[*range(9), 10, 11, 12, 9]])
    assert_allclose(model.predict_proba(frame), model.predict_proba(dense))


@entries(["fit", "many", "stream", "dask"])
def test_no_columns_give_the_null_model(entry, table):
    model = entry(table[["y"]], l2=0, covariance="classical")
    share = table.y.mean()
    assert_allclose(model.predict_proba(entry.convert(table[["y"]][:2]))[:, 1], share)
    assert_allclose(model.summary().std_error, (N * share * (1 - share)) ** -0.5)


@entries(["path", "cv", *ESTIMATORS])
def test_no_columns_leave_no_strength_to_choose(entry, table):
    with pytest.raises(ValueError, match="no columns|0 feature"):
        entry(table[["y"]])


@everywhere
def test_a_type_that_cannot_be_read_is_named(entry, table):
    with pytest.raises(TypeError, match="Column 'tags' holds"):
        entry(table.assign(tags=[[row] for row in ROW]))


@pytest.mark.parametrize(
    "column",
    [
        pl.Series([object()] * N, dtype=pl.Object),
        pl.Series([b"a"] * N),
        pl.Series([{"a": 1}] * N),
        pl.Series(ROW, dtype=pl.Duration),
    ],
    ids=lambda column: str(column.dtype),
)
def test_the_odd_types_of_polars_are_named(table, column):
    with pytest.raises(TypeError, match="Column 'odd' holds"):
        fastlogit.fit(pl.from_pandas(table).with_columns(odd=column), "y")


def test_the_widest_integers_of_polars_are_numbers(table):
    table["dose"] = (table.dose * 10).round().astype(int)
    wide = pl.from_pandas(table).cast({"dose": pl.Int128, "y": pl.Int128})
    assert_fits(fastlogit.fit(wide, "y", l2=1), ridge(table))


@entries((FUNCTIONS | ESTIMATORS).keys() - {"dask"}, ["arrow"])
def test_chunked_dictionaries_that_hold_nulls(entry, table):
    table["site"] = table.site.mask(ROW % 9 == 0)
    chunks = [
        pa.array(table.site[first : first + 50]).dictionary_encode(null_encoding="encode")
        for first in range(0, N, 50)
    ]
    entry = Entry(entry.name, "arrow")
    entry.convert = lambda f: LIBRARIES["arrow"](f).set_column(1, "site", pa.chunked_array(chunks))
    assert_fits(entry(table), ridge(table.fillna("z")))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("blank", [np.nan, None])
def test_a_column_that_is_all_null(table, library, blank):
    convert = LIBRARIES[library]
    table["site"] = table.site.mask(ROW < 100)
    expected = ridge(table.fillna("z"))
    first, rest = convert(table[:100].assign(site=blank)), convert(table[100:])
    model = fastlogit.fit_stream(lambda: [(first, "y"), (rest, "y")], l2=1)
    assert_fits(model, expected)
    scores = expected[0] + expected[1] * table.dose[:100] + expected[-1]
    assert_allclose(model.predict_proba(first)[:, 1], expit(scores), atol=1e-5)
    no_dose = convert(table[:1].assign(dose=blank))
    for call in (
        lambda: model.predict(no_dose),
        lambda: fastlogit.fit_stream(lambda: [(rest, "y"), (no_dose, "y")]),
    ):
        with pytest.raises(ValueError, match="missing value.*row 0, column 'dose'"):
            call()


@pytest.mark.parametrize("library", LIBRARIES)
def test_batches_that_differ_in_a_type_show_a_cell(table, library):
    parts = table[:100], table[100:110].assign(dose="?")
    with pytest.raises(ValueError, match=r"'dose' holds numbers in batch 0.*batch 1.*'\?'"):
        fastlogit.fit_stream(lambda: [(LIBRARIES[library](part), "y") for part in parts])


@pytest.fixture(params=["model", "models", "estimator"])
def predictor(request, table):
    """A function of a table and `unseen`, fitted where the levels are "1", "2" and "3"."""
    table["site"] = table.site.map({"a": "1", "b": "2", "c": "3"})
    if request.param == "estimator":
        estimator = fastlogit.LogisticRegression().fit(table, "y")
        return lambda X, unseen: estimator.set_params(unseen=unseen).decision_function(X)
    if request.param == "model":
        model = fastlogit.fit(table, "y", l2=1)
        return lambda X, unseen: model.decision_function(X, unseen=unseen)
    models = fastlogit.fit_many(table, "y", np.zeros(N), l2=1)
    return lambda X, unseen: models.decision_function(X, unseen=unseen)[0]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("unseen", ["error", "warn", "zero"])
def test_unseen_levels_and_those_of_another_type(predictor, table, library, unseen):
    def rows(site):
        return LIBRARIES[library](pd.DataFrame({"site": [site], "dose": [1.0]}))

    with pytest.raises(TypeError, match="numbers in column 'site', such as 2.*text, such as '1'"):
        predictor(rows(2), unseen)
    advice = "'4' in row 0.*unseen=\"zero\""
    outcome = {"error": pytest.raises(ValueError, match=advice), "zero": nullcontext()}
    with outcome.get(unseen) or pytest.warns(UserWarning, match=advice):
        assert_allclose(predictor(rows("4"), unseen), ridge(table)[:2].sum(), atol=1e-5)


def test_predictions_and_likelihoods_check_the_index(table):
    X, turned = table[["dose"]], table[::-1]
    model, models = fastlogit.fit(X, table.y), fastlogit.fit_many(X, table.y, table.site)
    for call in (
        lambda: model.predict(X, turned.dose),
        lambda: models.predict(X, turned.site),
        lambda: fastlogit.nll(X, turned.y, [1.0]),
        lambda: fastlogit.fit(X, fastlogit.Counts(turned[["y"]].assign(n=1))),
        lambda: fastlogit.fit(X.to_numpy(), table.y, weights=turned.y),
        lambda: fastlogit.fit_many(X, table.y, turned.site),
    ):
        with pytest.raises(ValueError, match="index of . in another order"):
            call()
    with pytest.warns(UserWarning, match="another order"):
        fastlogit.LogisticRegression().fit(X, table.y).score(X, turned.y)


@everywhere
def test_a_table_of_labels_is_sent_where_it_works(entry, table):
    X, labels = table[["dose"]], pd.DataFrame({"a": table.y, "b": table.dose > 2 * table.y - 1})
    labels = labels.astype(int).mask(table.dose.abs() < 0.3, 1 - labels.astype(int))
    if entry.name == "many":
        return
    with pytest.raises(ValueError, match=r"fit_many\(X, np.asarray\(y\).T\)") as caught:
        entry(X, labels)
    assert "Counts" not in str(caught.value)
    assert len(fastlogit.fit_many(X, np.asarray(labels).T)) == 2


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_table_of_no_rows(table, library):
    nothing = LIBRARIES[library](table[:0])
    with pytest.raises(ValueError, match="X is empty"):
        fastlogit.fit(nothing, "y")
    assert fastlogit.fit(table, "y").predict_proba(nothing).shape == (0, 2)


@everywhere
def test_a_text_column_with_no_values(entry, table):
    with pytest.warns(UserWarning, match="'note' has only missing values"):
        entry(table.assign(note=pd.Series([None] * N, dtype="str")))
