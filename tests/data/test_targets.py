import datetime as dt
import enum
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import DataConversionWarning

from gpuboost.data.targets import encode_labels, learn_labels, numeric_targets, row_weights
from tests.optional import polars as pl


class Size(enum.Enum):
    SMALL = 1
    LARGE = 2


@pytest.mark.parametrize(
    "y",
    [
        [1, 0, 1],
        (True, False, True),
        np.array([1, 0, 1], ">f4"),
        np.array([Decimal(1), 0, 1.0], object),
        np.ma.MaskedArray([1, 0, 1]),
        pd.Series([1, 0, 1], index=[9, 8, 7], dtype="Int64"),
        pd.Categorical([1, 0, 1]),
        pa.chunked_array([[1], [0, 1]]),
    ],
)
def test_targets_in_any_container(y):
    assert_array_equal(numeric_targets(y, 3), np.array([1.0, 0.0, 1.0]), strict=True)


def test_targets_keep_their_shape_and_memory():
    y = np.arange(12.0).reshape(3, 4)[:, ::2]
    assert np.shares_memory(numeric_targets(y, 3), y)
    for same in (y.astype(object), pd.DataFrame(y), pl.DataFrame(y), y.view(np.matrix)):
        assert_array_equal(numeric_targets(same, 3), y, strict=True)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "the target y is None"),
        (3.0, r"shape \(\)"),
        ([1, 2], "X has 3 rows but y has 2"),
        ([1, np.nan, 2], "NaN.* in row 1"),
        ([1, 2, None], "missing value in row 2"),
        (np.ma.masked_equal([1, 2, 3], 3), "missing value in row 2"),
        ([[1, 1], [1, 1], [1, -np.inf]], "infinity in row 2"),
        ([1, "2", 3], "numeric, but holds '2' in row 1"),
        (np.zeros(3, "m8[s]"), "numeric, but holds durations"),
        (np.ones(3, complex), "Complex data"),
    ],
)
def test_bad_targets_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        numeric_targets(y, 3)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -2], r"negative \(-2\) in row 1"),
        ([np.nan, 1], "NaN"),
        ([0, 0], "zero in every row"),
        ([1, 2e30], "row 1, but the limit"),
        (np.ones((2, 2)), "one weight a row"),
        ([1], "has 1"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=f"sample_weight.*{message}"):
        row_weights(weights, 2)


def test_weights():
    assert row_weights(None, 2) is None
    assert row_weights(2, 2).tolist() == row_weights([[2], [2]], 2).tolist() == [2.0, 2.0]


@pytest.mark.parametrize(
    ("y", "dtype"),
    [
        (np.array([7, -1, 7], np.int8), np.int8),
        (np.array([2**64 - 1, 2**64 - 2, 2**64 - 1], np.uint64), np.uint64),
        (np.float32([1, 0, 1]), np.float32),
        ([True, False, True], bool),
        (np.array(["yes", "no", "yes"]), "U3"),
        (np.array([b"y", b"n", b"y"]), "S1"),
        (["yes", "no", "yes"], object),
        (["1", 1, "1"], object),
        ([2**63, -1, 2**63], object),
        ([Size.LARGE, Size.SMALL, Size.LARGE], object),
        ([dt.date(2021, 1, 1), dt.date(2020, 1, 1), dt.date(2021, 1, 1)], object),
        (np.array(["2021", "2020", "2021"], "M8[Y]"), "M8[Y]"),
        (pd.Series(pd.to_datetime([5, 4, 5], utc=True)), object),
        (pd.Series([(1, 2), (0, 3), (1, 2)]), object),
        (pd.Series([True, False, True], dtype="boolean"), bool),
        (pd.Categorical([5, 3, 5], [9, 5, 3]), np.int64),
        (pd.Categorical(["b", "a", "b"], ["c", "b", "a"]), object),
    ],
)
def test_labels_come_back_as_given(y, dtype):
    classes, codes = learn_labels(y, 3)
    assert classes.dtype == dtype and list(classes) == [list(y)[1], list(y)[0]]
    assert_array_equal(codes, np.array([1.0, 0.0, 1.0]), strict=True)
    assert_array_equal(encode_labels(y[:1], classes, 1), [1])


def test_polars_series():
    test_targets_in_any_container(pl.Series([True, False, True]))
    test_bad_targets_are_refused(pl.Series([1, None, 2]), "missing value in row 1")
    test_labels_come_back_as_given(pl.Series(["b", "a", "b"], dtype=pl.Categorical), object)


def test_labels_agree_with_numpy():
    rng = np.random.default_rng(0)
    for span in (2, 50, 10**12):
        y = rng.integers(-span, span, 500)
        for held in (y, y.astype(float), y.astype(str)):
            assert all(map(np.array_equal, learn_labels(held, 500), np.unique_inverse(held)))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1, 0.5], "continuous. y holds 0.5 in row 2"),
        ([0, np.inf, 1], "inf in row 1"),
        ([0, np.nan, 1], "missing label in row 1"),
        (["a", "b", np.nan], "missing label in row 2"),
        (pd.Series([None, "a", "b"]), "missing label in row 0"),
        (np.eye(3), "one-hot"),
    ],
)
def test_bad_labels_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        learn_labels(y, 3)


def test_evaluation_labels_are_matched_by_value():
    classes = np.array([3, 5])
    assert encode_labels(pl.Series([5.0, 3.0]), classes, 2).tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"label 4 in row 1.*classes \(3, 5\)"):
        encode_labels([5, 4], classes, 2)


@pytest.mark.parametrize("y", [[["b"], ["a"]], pd.DataFrame({"y": ["b", "a"]})])
def test_a_column_of_labels_is_flattened_with_a_warning(y):
    with pytest.warns(DataConversionWarning):
        assert learn_labels(y, 2)[1].tolist() == [1, 0]


def test_gpu_targets_stay_on_the_gpu(switch_backend):
    switch_backend("cuda")
    import cupy

    y = cupy.asarray(np.float32([7, 2, 7]))
    classes, codes = learn_labels(y, 3)
    assert classes.tolist() == [2, 7] and classes.dtype == np.float32
    assert codes.get().tolist() == encode_labels(y, classes, 3).get().tolist() == [1, 0, 1]
    assert numeric_targets(y, 3).get().tolist() == row_weights(y, 3).get().tolist() == [7, 2, 7]
    with pytest.raises(ValueError, match="row 1"):
        numeric_targets(cupy.asarray([1.0, np.nan]), 2)
