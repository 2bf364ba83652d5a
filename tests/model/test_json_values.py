import datetime as dt
import enum
import json
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpuboost.model import json_values as values


def through_text(data):
    return json.loads(json.dumps(data, allow_nan=False))


@pytest.mark.parametrize("size", [1000, values.LONGEST_LIST + 1])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u8", "i4", "?"])
def test_arrays_are_exact(dtype, size):
    bits = np.random.default_rng(0).bytes(size * 8)
    array = np.frombuffer(bits, dtype, size).copy() if dtype != "?" else np.arange(size) % 3 == 0
    if array.dtype.kind == "f":
        array[np.isnan(array)] = np.nan
        array[:4] = np.inf, -np.inf, -0.0, np.finfo(dtype).smallest_subnormal
    data = through_text(values.array_to_json(array))
    assert values.array_from(data, dtype, finite=False).tobytes() == array.tobytes()


def test_nested_lists_take_the_shape():
    assert values.array_from([[1, 2], [3, 4.5]], float, (-1, 2)).tolist() == [[1, 2], [3, 4.5]]
    assert values.array_from(2.5, float, ()) == 2.5


@pytest.mark.parametrize(
    ("data", "dtype", "message"),
    [
        ([1, 1.5], np.int32, "other than int32"),
        ([1, True], np.int32, "other than int32"),
        ([1, 2**31], np.int32, "too large"),
        ([1, 0], bool, "other than bool"),
        ([1, "2"], float, "other than float64"),
        ([1, None], float, "other than float64"),
        ([1, "inf"], float, "not finite"),
        ([1, 2, 3], float, "3 values"),
        ({"dtype": "int64", "base64": ""}, float, "not of type float64"),
        ({"dtype": "float64", "base64": "AAAA"}, float, "cannot be decoded"),
    ],
)
def test_wrong_arrays_are_refused(data, dtype, message):
    with pytest.raises(ValueError, match=f"coef .*{message}"):
        values.array_from(data, dtype, (2,), "coef")


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**70, -0.0, "é\udcff", float("nan"), -float("inf")],
        ((1, -1), [(0,)], {3}),
        {0: 1.0, ("a", 1): {"type": "float", "value": 2}},
        [np.float32(0.1), np.float64("nan"), np.uint8(3), np.True_, np.str_("a")],
        np.arange(6, dtype=np.int16).reshape(2, 3),
    ],
)
def test_parameters_survive(value):
    assert repr(values.from_json(through_text(values.to_json(value)))) == repr(value)


def test_a_function_is_only_named():
    loaded = values.from_json(through_text(values.to_json([through_text])))
    assert values.to_json(loaded) == values.to_json([through_text])
    with pytest.raises(ValueError, match="through_text was not stored"):
        loaded[0]()


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([0, 2**64 - 1], np.uint64),
        np.float32([-1, 1]),
        np.array(["a", "é"], "U9"),
        np.array([b"a", b"\xff"]),
        np.array(["2020", "2021"], "M8[ns]"),
        np.array([1, "1", (1, "a"), b"a", Decimal("2.0"), dt.timedelta(1, 2, 3)], object),
        np.array([dt.date(2020, 1, 1), dt.time(5), pd.Timestamp(0, tz="Asia/Tokyo")], object),
    ],
)
def test_labels_are_exact(labels):
    loaded = values.labels_from_json(through_text(values.labels_to_json(labels)))
    assert_array_equal(loaded, labels, strict=True)


def test_labels_of_foreign_classes_become_plain():
    labels = np.array([enum.Enum("Size", {"BIG": 7}).BIG, uuid.UUID(int=0), pd.Interval(0, 1)])
    loaded = values.labels_from_json(through_text(values.labels_to_json(labels)))
    assert loaded.tolist() == [7, str(uuid.UUID(int=0)), "(0, 1]"]
