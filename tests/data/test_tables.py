import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf

import fastlogit

LIBRARIES = {
    "pandas": lambda frame: frame,
    "pandas objects": lambda frame: frame.astype(object),
    "pandas categories": lambda frame: frame.astype({"city": "category"}),
    "polars": pl.from_pandas,
    "polars categories": lambda frame: pl.from_pandas(frame).cast({"city": pl.Categorical}),
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "arrow dictionary": lambda frame: pa.Table.from_pandas(
        frame.astype({"city": "category"}), preserve_index=False
    ),
}


@pytest.fixture(params=LIBRARIES)
def convert(request):
    return LIBRARIES[request.param]


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    city = rng.choice(["Oslo", "Bern", "Lima"], 600)
    frame = pd.DataFrame(
        {"age": rng.integers(18, 80, 600), "city": city, "member": rng.random(600) < 0.4}
    )
    scores = (frame.age - 50) / 20 + (city == "Lima") - frame.member
    return frame, (scores > rng.logistic(size=600)).to_numpy(int)


def test_agrees_with_a_formula(people, convert):
    frame, y = people
    model = fastlogit.fit(convert(frame), y)
    expected = smf.logit("y ~ age + city + member", frame.assign(y=y)).fit(disp=0)
    assert model.feature_names == ("age", "city[Lima]", "city[Oslo]", "member")
    names = ["age", "city[T.Lima]", "city[T.Oslo]", "member[T.True]"]
    np.testing.assert_allclose(model.coef[0], expected.params[names], rtol=1e-7)
    np.testing.assert_allclose(
        model.predict_proba(convert(frame))[:, 1], expected.predict(), rtol=1e-7
    )


@pytest.mark.parametrize("penalty", [{"l2": 1.0}, {"l1": 3.0}])
def test_a_penalty_keeps_every_level(people, convert, penalty):
    frame, y = people
    model = fastlogit.fit(convert(frame), y, **penalty)
    dummies = np.column_stack([frame.age, pd.get_dummies(frame.city), frame.member]).astype(float)
    assert model.feature_names[1:4] == ("city[Bern]", "city[Lima]", "city[Oslo]")
    np.testing.assert_allclose(model.coef, fastlogit.fit(dummies, y, **penalty).coef, atol=1e-7)


def test_options_refer_to_the_columns_as_given(people):
    model = fastlogit.fit(*people, l1=[0, 1e4, 0])
    assert (model.coef[0] != 0).tolist() == [True, False, False, False, True]


def test_baseline(people):
    model = fastlogit.fit(*people, baseline={"city": "Lima"})
    assert model.feature_names[1:3] == ("city[Bern]", "city[Oslo]")
    assert model.coef[0, 1] == pytest.approx(-fastlogit.fit(*people).coef[0, 1])
    with pytest.raises(ValueError, match="no level 'Rome'"):
        fastlogit.fit(*people, baseline={"city": "Rome"})


def test_ordered_levels_keep_their_order(people):
    frame, y = people
    ordered = frame.assign(
        city=pd.Categorical(frame.city, ["Oslo", "Unused", "Lima", "Bern"], True)
    )
    enum = pl.from_pandas(frame).cast({"city": pl.Enum(["Oslo", "Unused", "Lima", "Bern"])})
    for table in (ordered, enum, pa.Table.from_pandas(ordered)):
        assert fastlogit.fit(table, y).feature_names[1:3] == ("city[Lima]", "city[Bern]")


def test_prediction_matches_names_and_values(people, convert):
    frame, y = people
    model, rows = fastlogit.fit(frame, y), (frame.city != "Bern").to_numpy()
    shuffled = frame[rows].assign(extra=1)[["member", "extra", "city", "age"]]
    np.testing.assert_allclose(
        model.predict_proba(convert(shuffled)), model.predict_proba(frame)[rows]
    )
    with pytest.raises(ValueError, match="lacks.*age"):
        model.predict(convert(frame.drop(columns="age")))


def test_unseen_level(people, convert):
    frame, y = people
    model = fastlogit.fit(frame, y, l2=1)
    new = convert(pd.DataFrame({"age": [30, 40], "city": ["Bern", "Rome"], "member": False}))
    with pytest.raises(ValueError, match="'Rome' in row 1, column 'city'"):
        model.predict(new)
    expected = model.intercept[0] + 40 * model.coef[0, 0]
    assert model.decision_function(new, unseen="zero")[1] == pytest.approx(expected)


def test_missing_category_is_a_level(people, convert):
    frame, y = people
    missing = frame.assign(city=frame.city.mask(frame.city == "Oslo"))
    model = fastlogit.fit(convert(missing), y)
    assert model.feature_names[2] == "city[<missing>]"
    np.testing.assert_allclose(model.coef, fastlogit.fit(frame, y).coef, rtol=1e-7)


def test_missing_number_is_located(people, convert):
    frame, y = people
    frame = frame.assign(age=frame.age.astype("Int64").mask(frame.index == 7))
    with pytest.raises(ValueError, match="missing.*row 7, column 'age'"):
        fastlogit.fit(convert(frame), y)


def test_dates_say_how_to_convert(people, convert):
    frame, y = people
    with pytest.raises(TypeError, match="'joined'.*days since"):
        fastlogit.fit(convert(frame.assign(joined=dt.datetime(2020, 1, 1))), y)


def test_an_identifier_is_named_as_separating(people):
    frame, y = people
    with (
        pytest.warns(fastlogit.SeparationWarning, match="name"),
        pytest.warns(fastlogit.RankWarning),
    ):
        model = fastlogit.fit(frame.assign(name=[f"n{i}" for i in range(600)]), y)
    assert model.status == "separated"


@pytest.mark.parametrize(
    "series",
    [
        list,
        np.array,
        pd.Series,
        pd.Categorical,
        pl.Series,
        pa.array,
        lambda v: pa.chunked_array([v]),
    ],
)
def test_labels_of_any_library(people, series):
    frame, y = people
    model = fastlogit.fit(frame, series(["yes" if value else "no" for value in y]))
    assert model.classes.tolist() == ["no", "yes"]
    np.testing.assert_array_equal(model.coef, fastlogit.fit(frame, y).coef)
    with pytest.raises(ValueError, match="missing.*row 2"):
        fastlogit.fit(frame[:4], series(["yes", "no", None, "no"]))
