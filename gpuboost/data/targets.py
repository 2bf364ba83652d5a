"""Targets, class labels and row weights, checked and turned into float64."""

from __future__ import annotations

import warnings
from numbers import Real
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from gpuboost.backends import Array, array_module, is_on_gpu
from gpuboost.backends.arrays import as_floats, count_true, host_value, value_range
from gpuboost.data.columns import NAN, Coded, Column, Numbers, beside, read_array, read_objects
from gpuboost.data.containers import as_array, is_real, is_sparse
from gpuboost.data.frames import as_frame, read_series
from gpuboost.data.values import kind_of, level_of, shown

MAX_WEIGHT = 1e30


def numeric_targets(y: Any, n_rows: int, name: str = "y") -> Array:
    """Finite float64 values, 1-D or 2-D as given, and on the GPU if they were there."""
    data = _open(y, n_rows, name)
    if isinstance(data, list):
        values = np.column_stack([_floats(column, name) for column in data])
    elif isinstance(data, (Numbers, Coded)):
        values = _floats(data, name)
    elif is_real(data) and not np.ma.isMaskedArray(data):
        values = as_floats(data)
    else:
        columns = data.T if data.ndim == 2 else [data]
        values = np.column_stack([_floats(read_array(column, name), name) for column in columns])
        values = values.reshape(data.shape)
    with beside(values):
        if values.size and not np.isfinite(value_range(values)).all():
            cell = int(array_module(values).isfinite(values).reshape(-1).argmin())
            found = (
                "NaN or a missing value" if np.isnan(float(values.ravel()[cell])) else "infinity"
            )
            raise ValueError(
                f"{name} holds {found} in row {cell // (values.size // n_rows)}, but must be "
                "finite. Drop such rows, or give them a value."
            )
    return values


def plain_numbers(values: Any) -> np.ndarray | None:
    """A host array or series as an array that a GPU can hold, if it is nothing but numbers."""
    if not isinstance(values, np.ndarray | list | tuple | dict | None) and not is_on_gpu(values):
        column = read_series(values, "y")
        if isinstance(column, Numbers) and column.absent is None and column.kind == "number":
            values = column.values
    if type(values) is not np.ndarray or values.dtype.kind not in "biuf":
        return None
    return values if values.dtype.isnative and values.itemsize <= 8 else None


def row_weights(
    sample_weight: Any, n_rows: int, name: str = "sample_weight", whole: bool = True
) -> Array | None:
    """Checked weights. Only a part of a table, which is not `whole`, may have none above zero."""
    if sample_weight is None:
        return None
    if getattr(sample_weight, "ndim", None) == 0:
        sample_weight = host_value(sample_weight)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight, np.float64)
    weights = numeric_targets(sample_weight, n_rows, name)
    if weights.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must hold one weight a row, but has shape {weights.shape}")
    with beside(weights):
        weights = weights.reshape(n_rows)
        lightest, heaviest = value_range(weights)
        if lightest < 0:
            raise ValueError(
                f"{name} is negative ({lightest:g}) in row {int(weights.argmin())}. "
                "Use a weight of zero to leave a row out."
            )
        if heaviest > MAX_WEIGHT:
            raise ValueError(
                f"{name} is {heaviest:g} in row {int(weights.argmax())}, but the limit is "
                f"{MAX_WEIGHT:g}. Divide the weights by a constant."
            )
    if heaviest == 0 and whole:
        raise ValueError(f"{name} is zero in every row. Give some row a weight above zero.")
    return weights


def learn_labels(y: Any, n_rows: int) -> tuple[np.ndarray, Array]:
    """The sorted classes, on the host, and each row's position among them."""
    column, used, dtype = _read_labels(y, n_rows, "y")
    for code, label in used.items():
        if isinstance(label, (float, np.floating)) and not label.is_integer():
            raise ValueError(
                f"Unknown label type: continuous. y holds {column.first(code)}, but a classifier "
                "needs classes. Use a regressor, or turn the labels into whole numbers or strings."
            )
    return _sorted_codes(column, used, dtype)


def learn_codes(values: Any, n_rows: int, name: str) -> tuple[np.ndarray, Array]:
    """As `learn_labels`, for identifiers, which may be any values."""
    return _sorted_codes(*_read_labels(values, n_rows, name))


def _sorted_codes(column: Coded, used: dict[int, Any], dtype: Any) -> tuple[np.ndarray, Array]:
    labels = list(dict.fromkeys(used.values()))
    try:
        labels.sort()
    except TypeError:
        labels.sort(key=lambda label: (isinstance(level := level_of(label), str), level))
    dtype = _natural_type(labels) if dtype is None else dtype
    classes = np.fromiter(labels, object, len(labels)).astype(dtype)
    position = {label: place for place, label in enumerate(labels)}
    with beside(column.codes):
        return classes, column.spread(used, [position[v] for v in used.values()], NAN, np.float64)


def encode_labels(y: Any, classes: np.ndarray, n_rows: int, name: str = "y") -> Array:
    """Each row's position among classes that were learned earlier."""
    column, used, _ = _read_labels(y, n_rows, name)
    position = {level_of(label): place for place, label in enumerate(classes)}
    places = [position.get(level_of(label)) for label in used.values()]
    with beside(column.codes):
        if None in places:
            known = ", ".join(map(shown, classes[:10])) + (", ..." if len(classes) > 10 else "")
            raise ValueError(
                f"{name} holds the label {column.first(list(used)[places.index(None)])}, which is "
                f"not among the training classes ({known}). Drop such rows, or train on that class."
            )
        return column.spread(used, places, NAN, np.float64)


def _natural_type(labels: list[Any]) -> np.dtype:
    """The NumPy type that gives back these Python objects unchanged."""
    types = set(map(type, labels))
    if len(types) == 1 and (types <= {bool, int, float} or isinstance(labels[0], np.generic)):
        dtype = np.array(labels).dtype
        if types != {int} or dtype.kind in "iu":
            return dtype
    return np.dtype(object)


def _open(y: Any, n_rows: int, name: str) -> Any:
    """A series as a column, a frame as a list of columns, and anything else as an array."""
    if y is None:
        raise ValueError(
            f"This estimator requires {name} to be passed, but the target {name} is None"
        )
    if is_sparse(y):
        raise ValueError(
            f"{name} is a sparse matrix, which is not supported. Pass {name}.toarray()."
        )
    data: Any = None
    if not isinstance(y, (np.ndarray, list, tuple)):
        if (frame := as_frame(y)) is not None:
            data = [frame.column(position, name) for position in range(frame.n_columns)]
            shape: tuple[int, ...] = (frame.n_rows, frame.n_columns)
        elif (data := read_series(y, name)) is not None:
            shape = (len(data),)
    if data is None:
        data = as_array(y, name)
        shape = data.shape
    if len(shape) not in (1, 2) or shape[1:] == (0,):
        raise ValueError(f"{name} must hold a value for each row, but has shape {shape}")
    if shape[0] != n_rows:
        raise ValueError(
            f"X has {n_rows} rows but {name} has {shape[0]} (shape {shape}): these are "
            "inconsistent numbers of samples. Pass one value for each row."
        )
    return data


def _floats(column: Column, name: str) -> np.ndarray:
    if isinstance(column, Coded):
        used = column.used()
        for code, value in used.items():
            if kind_of(value) != "number":
                raise ValueError(
                    f"{name} must be numeric, but holds {column.first(code)}. Use numbers."
                )
        column = column.numbers(used, "number")
    if column.kind != "number":
        raise ValueError(
            f"{name} must be numeric, but holds {column.kind}s. Convert it to the unit you want."
        )
    return column.floats().astype(np.float64, copy=False)


def _read_labels(y: Any, n_rows: int, name: str) -> tuple[Coded, dict[int, Any], np.dtype | None]:
    """The labels coded, those in use, and their NumPy type if they had one."""
    data = _open(y, n_rows, name)
    if isinstance(data, list) or getattr(data, "ndim", 1) == 2:
        columns = data if isinstance(data, list) else data.T
        if len(columns) != 1:
            raise ValueError(
                f"{name} should be a 1d array of labels, but has shape {(n_rows, len(columns))}. "
                f"For one-hot labels, pass {name}.argmax(axis=1)."
            )
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Pass y.ravel() instead.",
            DataConversionWarning,
            stacklevel=4,
        )
        data = columns[0]
    dtype = None
    if not isinstance(data, (Numbers, Coded)):
        dtype = None if data.dtype.kind == "O" else data.dtype
        data = read_array(data, name)
    elif isinstance(data, Numbers) and data.kind != "number":
        times = np.asarray(y).reshape(n_rows)  # in the library's own form, time zone and all
        dtype = None if times.dtype.kind == "O" else times.dtype
        data = read_objects(times.tolist(), name) if dtype is None else read_array(times, name)
    elif isinstance(data, Numbers):
        dtype = data.values.dtype
    with beside(data.codes if isinstance(data, Coded) else data.values):
        column = data.coded()
        used = column.used()
        if len(used) < len(column.values) or count_true(column.codes < 0):
            nulls = column.spread(used, False, True, bool)
            if count_true(nulls):
                raise ValueError(
                    f"{name} holds NaN or a missing label in row {int(nulls.argmax())}. "
                    "Drop such rows, or give them a class of their own."
                )
    return column, used, dtype


def rows_with_weight(weights: Array) -> Array:
    """Their positions, beside the weights, or None if that is all rows."""
    with beside(weights):
        if weights is None or not weights.size or value_range(weights)[0] > 0:
            return None
        return array_module(weights).flatnonzero(weights != 0)
