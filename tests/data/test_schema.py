"""A later table is read as the training table was, or refused."""

import datetime as dt
import json
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuboost.data.schema import Schema, learn_schema
from tests.data.containers import cells, learned_cells

nan = np.nan


def frame_of(column):
    if isinstance(column, pl.Series):
        return pl.DataFrame({"x": column})
    return pa.table({"x": column}) if isinstance(column, pa.Array) else pd.DataFrame({"x": column})


def objects(values):
    return pd.Series(values, dtype=object)


def read_as(trained, later, **options):
    """The later column's floats, the same whether it has few rows or many."""
    schema = learn_schema(frame_of(trained), **options)[0]
    schema = Schema.from_dict(json.loads(json.dumps(schema.to_dict(), allow_nan=False)))
    frame, rows = frame_of(later), list(range(len(later))) * 20
    floats = cells(schema.table(frame))[:, 0]
    repeated = frame[rows] if isinstance(frame, pl.DataFrame) else frame.take(rows)
    assert_array_equal(cells(schema.table(repeated))[:, 0], floats[rows])
    return floats


@pytest.mark.parametrize("labels", [["a", "b", "c"], [0, 1, 2], [7, 3, 5], [("a", 1), 2.5, pd.NA]])
def test_columns_are_matched_by_label(labels):
    frame = pd.DataFrame(np.arange(60.0).reshape(20, 3), columns=pd.Index(labels, dtype=object))
    schema = learn_schema(frame)[0]
    shuffled = frame.iloc[:, [2, 0, 1]].assign(extra="text")
    for later in (shuffled, shuffled[:1], frame.iloc[:, ::-1], frame.to_numpy()):
        assert_array_equal(cells(schema.table(later)), frame.to_numpy()[: len(later)])


def test_unnamed_columns_are_matched_by_position():
    named, unnamed = pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame([[1, 2]])
    assert learn_schema(unnamed)[0].names is None
    assert cells(learn_schema(named)[0].table(unnamed)).tolist() == [[1, 2]]
    assert cells(learn_schema(unnamed)[0].table(named)).tolist() == [[1, 2]]


def test_absent_and_repeated_columns_are_named():
    frame = pd.DataFrame({"age": [1.0], "rooms": [2.0]})
    schema = learn_schema(frame)[0]
    with pytest.raises(ValueError, match="lacks.*'rooms'.*instead: 'Rooms'"):
        schema.table(frame.rename(columns={"rooms": "Rooms"}))
    for read in (schema.table, learn_schema):
        with pytest.raises(ValueError, match="repeated.*'age'"):
            read(frame[["age", "rooms", "age"]])
    with pytest.raises(ValueError, match="X has 3 features, but gpuboost is expecting 2"):
        schema.table(np.ones((1, 3)))


@pytest.mark.parametrize("declared", [["b"], "b", [1], np.array([False, True]), pd.Index(["b"])])
def test_ways_to_declare_categories(declared):
    frame = pd.DataFrame({"a": [5, 3], "b": [5, 3]})
    assert learn_schema(frame, declared)[0].levels == [None, [3, 5]]


@pytest.mark.parametrize("declared", [["c"], [2], [-1], [0.5], [True]])
def test_declaring_an_absent_column_is_refused(declared):
    with pytest.raises(ValueError, match="categorical_features"):
        learn_schema(pd.DataFrame({"a": [5, 3], "b": [5, 3]}), declared)


@pytest.mark.parametrize(
    ("trained", "later", "codes"),
    [
        (["b", "a", "c"], pl.Series(["c", "new", None, "a"]), [2, nan, nan, 0]),
        (["b", "a"], objects([b"b", pd.NA, nan, np.str_("a")]), [1, nan, nan, 0]),
        (pd.Categorical([10, 9, -1]), [9.0, nan, 9.5, -1.0], [1, nan, nan, 0]),
        (pd.Categorical([10.0, 9.0]), pa.array([10, None, 8], pa.uint8()), [1, nan, nan]),
        (pd.Categorical([0.1, np.inf]), np.float32([0.1, np.inf]), [0, 1]),
        (pd.Categorical(np.float32([0.1, 0.7])), [0.7, 0.1], [1, 0]),
        (pd.Categorical([True, False]), [1, 0], [1, 0]),
        (pd.Categorical([2**62, 2**62 + 1]), [2**62 + 1, 2**62 + 2], [1, nan]),
        (pd.Categorical([1, "1", "a"]), objects(["1", 1, 2]), [1, 0, nan]),
        (pd.cut([1, 9], [0, 5, 10]), pd.cut([7, 20], [0, 5, 10]), [1, nan]),
        (
            pd.Categorical(pd.to_datetime(["2020-01-10", "2020-01-02"])),
            pl.Series([dt.date(2020, 1, 10), dt.date(2020, 1, 1)]),
            [1, nan],
        ),
        (pa.array([b"b", b"\xff"]), pl.Series([b"\xff", b"\xfe"]), [1, nan]),
    ],
)
def test_levels_are_matched_by_value(trained, later, codes):
    assert_array_equal(read_as(trained, later), codes)


NULL_COLUMNS = [
    [nan, nan],
    objects([None, None]),
    pd.Series([None, None], dtype="str"),
    pd.Series([None, None], dtype="Int64"),
    pd.to_datetime([None, None]),
    pd.Categorical([None, None], ["a"]),
    pl.Series([None, None]),
    pl.Series([None, None], dtype=pl.String),
    pa.nulls(2),
]


@pytest.mark.parametrize("nulls", NULL_COLUMNS)
@pytest.mark.parametrize("values", [[1.5, 2], ["a", "b"], np.array([1, 2], "M8[D]")])
def test_a_column_of_nulls_suits_every_type(nulls, values):
    assert_array_equal(read_as(values, nulls), [nan, nan])
    assert learn_schema(frame_of(nulls))[0].levels == [None]
    assert read_as(nulls, values).shape == (2,)


@pytest.mark.parametrize(
    ("trained", "later", "message"),
    [
        ([1.0, 2.0], objects([1.0, "?"]), "held numbers.*holds '\\?' in row 1"),
        (["a", "b"], [0, 1], "held text.*holds 0 in row 0"),
        (pd.Categorical([1, 2]), ["1", "2"], "held numbers.*holds '1' in row 0"),
        (np.array([1], "M8[D]"), [1.0], "held dates.*holds numbers"),
        (np.array([1], "M8[D]"), ["1970-01-02"], "held dates"),
        ([1.0], np.array([1], "m8[s]"), "held numbers.*holds durations"),
        (pd.to_datetime([0]).tz_localize("Asia/Tokyo"), pd.to_datetime([0]), "time zone"),
    ],
)
def test_a_column_that_changes_kind_is_refused(trained, later, message):
    with pytest.raises(ValueError, match=f"column 'x' .*{message}"):
        read_as(trained, later)


def test_numbers_mixed_with_text_need_a_decision():
    column = objects([3, "?", 1.5])
    with pytest.raises(ValueError, match=r"'x' mixes numbers \(3 in row 0\) and text \('\?' in"):
        learn_schema(frame_of(column))
    assert_array_equal(read_as(column, column, missing="?"), [3, nan, 1.5])
    assert_array_equal(read_as(column, column, categorical_features="x"), [1, 2, 0])


def test_measurements_held_as_text_draw_a_warning():
    with pytest.warns(UserWarning, match="'x' holds numbers as text"):
        learn_schema(frame_of([f"{value:.2f}" for value in np.linspace(-1, 1, 50)]))


def test_a_numeric_column_may_turn_categorical():
    assert_array_equal(read_as([1.0, 2.0], pd.Categorical([7, None, 2])), [7, nan, 2])


MOMENTS = [dt.datetime(1969, 12, 31, 23, 59, 58, 123000), None, dt.datetime(2031, 5, 6, 7, 8, 9)]
IN_UTC = pd.Series(MOMENTS).dt.tz_localize("UTC")


@pytest.mark.parametrize(
    "column",
    [
        objects(MOMENTS),
        *(pd.Series(MOMENTS, dtype=f"M8[{unit}]") for unit in ("ms", "us", "ns")),
        *(pl.Series(MOMENTS, dtype=pl.Datetime(unit)) for unit in ("ms", "ns")),
        pa.array(MOMENTS, pa.timestamp("us")),
        IN_UTC.dt.tz_convert("Asia/Kolkata"),
        IN_UTC.dt.tz_convert("America/Lima").astype(object),
        pl.from_pandas(IN_UTC.dt.tz_convert("Asia/Tokyo")),
        pa.array(IN_UTC.dt.tz_convert("Asia/Tokyo")),
    ],
)
def test_an_instant_is_one_number_in_every_unit_and_zone(column):
    expected = [-2 + 0.123, nan, MOMENTS[2].replace(tzinfo=dt.UTC).timestamp()]
    assert_array_equal(learned_cells(frame_of(column))[:, 0], expected)
    assert_array_equal(read_as(IN_UTC, column), expected)


def test_dates_durations_and_times_of_day_are_seconds():
    days, spans = [dt.date(1, 1, 1), None], [dt.timedelta(hours=1, milliseconds=250), None]
    times = [dt.time(1, 0, 0, 250_000), None]
    for values, seconds in [(days, -719_162 * 86_400), (spans, 3600.25), (times, 3600.25)]:
        for column in (objects(values), pd.Series(values), pl.Series(values), pa.array(values)):
            assert_array_equal(read_as(objects(values), column), [seconds, nan])
    months = np.array([["1970-02"]], ">M8[M]")
    assert learned_cells(months)[0, 0] == 31 * 86_400
    assert learned_cells(frame_of(pd.PeriodIndex(["1970-02"], freq="M")))[0, 0] == 31 * 86_400


def test_decimals_are_their_nearest_floats():
    texts = [f"{value:.4f}" for value in np.random.default_rng(0).normal(size=200) * 1e6]
    decimals = [*map(Decimal, texts), None]
    for column in (objects(decimals), pl.Series(decimals), pa.array(decimals)):
        assert_array_equal(learned_cells(frame_of(column))[:, 0], [*map(float, texts), nan])


LARGE = [2**62 + 3, 2**62 + 1, 2**62 + 2]


@pytest.mark.parametrize(
    "column",
    [
        np.array(LARGE),
        -np.array(LARGE),
        np.array(LARGE, np.uint64) + np.uint64(2**63),
        np.array([*LARGE, 0, -(2**63)]),
        pd.array([*LARGE, None], "Int64"),
        objects([*LARGE, None, 0.5]),
        objects([value + 2**70 for value in LARGE]),
        pl.Series([*LARGE, None]),
        pl.Series(LARGE, dtype=pl.Int128),
        pa.array([*map(Decimal, LARGE), None]),
        np.array(LARGE, "M8[ns]"),
    ],
)
def test_large_integers_stay_apart(column):
    floats = read_as(column, column)
    assert sorted(floats[:3] - floats[:3].min()) in ([0, 1, 2], pytest.approx([0, 1e-9, 2e-9]))
    assert_array_equal(floats, learned_cells(frame_of(column))[:, 0])


def test_large_integers_agree_across_containers():
    rows = [[value, 0.5] for value in LARGE]
    expected = [[3, 0.5], [1, 0.5], [2, 0.5]]
    assert learned_cells(rows).tolist() == learned_cells(pd.DataFrame(rows)).tolist() == expected
    assert learn_schema(rows)[0].origins.tolist() == [2.0**62, 0]
    assert learned_cells(sparse.csr_array(np.array([LARGE]).T)).tolist() == [[3], [1], [2]]
    assert read_as(LARGE, [2.0**62, 0.0]).tolist() == [0, -(2.0**62)]


def test_integers_that_no_origin_keeps_apart_are_refused():
    with pytest.raises(ValueError, match="'x' spans too wide a range"):
        learn_schema(frame_of([*LARGE, *(-value for value in LARGE)]))


@pytest.mark.parametrize(
    ("values", "missing", "expected"),
    [
        (np.float32([-999.9, 1]), -999.9, [nan, 1]),
        (np.float64([-999.9, nan]), np.float32(-999.9), [nan, nan]),
        (np.float32([np.inf, 1]), 1e300, [np.inf, 1]),
        (np.float32([np.inf, -np.inf]), np.inf, [nan, -np.inf]),
        (np.uint8([255, 1]), -1, [255, 1]),
        (np.int8([0, 1]), 0.5, [0, 1]),
        (np.int64([2**63 - 1, 5]), 2**63 - 1, [nan, 5]),
        (np.array([True, False]), -999, [1, 0]),
        (np.array(["NA", "b"]), "NA", [nan, 0]),
        (np.float64([0, nan]), None, [0, nan]),
    ],
)
def test_a_marker_is_compared_in_the_columns_precision(values, missing, expected):
    assert_array_equal(learned_cells(values[:, None], missing=missing)[:, 0], expected)
    assert_array_equal(read_as(values, pl.Series(values), missing=missing), expected)


def test_a_marker_must_be_one_value():
    with pytest.raises(ValueError, match="missing must be"):
        learn_schema([[1.0]], missing=[0, 1])


def test_a_schema_survives_pickling():
    frame = pd.DataFrame({"a": ["x", "y"], "b": LARGE[:2], "c": [-1.0, 2.0]})
    schema, table = learn_schema(frame, missing=-1)
    assert_array_equal(cells(pickle.loads(pickle.dumps(schema)).table(frame)), cells(table))
