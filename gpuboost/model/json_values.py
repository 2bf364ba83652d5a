"""Arrays, labels and parameters as strict JSON, and back again with every claim checked."""

from __future__ import annotations

import base64
import datetime as dt
import enum
import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from gpuboost.backends import is_on_gpu, to_host
from gpuboost.data.names import by_label
from gpuboost.data.values import level_of, shown

LONGEST_LIST = 1 << 16  # longer arrays are written as bytes, which is ten times as fast
_NON_FINITE = ("inf", "-inf", "nan")
_JSON_TYPES: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "f": {int, float, str}}
_SEQUENCES = {"tuple": tuple, "set": set, "frozenset": frozenset}
_ISO_TYPES: dict[str, Any] = {"datetime": dt.datetime, "date": dt.date, "time": dt.time}
_LONGEST_TEXT_TYPE = 1 << 16


@dataclass(frozen=True)
class Unstored:
    """Stands for a function or other object that a model file could only name."""

    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise ValueError(
            f"{self.name} was not stored in the model file, which holds no code. "
            "Pass it again with set_params before fitting."
        )


def array_to_json(array: Any) -> Any:
    """A numeric array's values in row-major order; its type and shape are not recorded."""
    flat = np.ravel(array)
    if flat.size > LONGEST_LIST:
        little_endian = flat.astype(flat.dtype.newbyteorder("<"), copy=False)
        return {"dtype": flat.dtype.name, "base64": base64.b64encode(little_endian.data).decode()}
    values = flat.tolist()
    if flat.dtype.kind == "f":
        for place in np.flatnonzero(~np.isfinite(flat)):
            values[place] = str(values[place])
    return values


def array_from(
    data: Any,
    dtype: Any,
    shape: tuple[int, ...] = (-1,),
    name: str = "an array",
    finite: bool = True,
) -> np.ndarray:
    """What `array_to_json` or `tolist` wrote, checked. One length in `shape` may be -1."""
    dtype = np.dtype(dtype)
    if isinstance(data, dict):
        array = _from_bytes(data, dtype, name)
    else:
        array = _from_list(data, dtype, name)
    if finite and dtype.kind == "f" and not np.isfinite(array).all():
        raise ValueError(f"{name} holds a value that is not finite")
    known = math.prod(length for length in shape if length != -1)
    if array.size % (known or 1) if -1 in shape else array.size != known:
        raise ValueError(f"{name} has {array.size} values, which does not fit the shape {shape}")
    return array.reshape(shape)


def _from_list(data: Any, dtype: np.dtype, name: str) -> np.ndarray:
    if not isinstance(data, list):
        data = [data]
    while (types := set(map(type, data))) == {list}:
        data = [value for row in data for value in row]
    if not types <= _JSON_TYPES[dtype.kind] or (
        str in types and any(isinstance(value, str) and value not in _NON_FINITE for value in data)
    ):
        raise ValueError(f"{name} holds something other than {dtype.name} values")
    try:
        return np.array(data, object).astype(dtype) if str in types else np.array(data, dtype)
    except OverflowError:
        raise ValueError(f"{name} holds a value too large for {dtype.name}") from None


def _from_bytes(data: dict[str, Any], dtype: np.dtype, name: str) -> np.ndarray:
    if data.get("dtype") != dtype.name:
        raise ValueError(f"{name} is not of type {dtype.name}")
    try:
        raw = base64.b64decode(data["base64"], validate=True)
        array = np.frombuffer(raw, dtype.newbyteorder("<"))
    except ValueError as error:
        raise ValueError(f"{name} cannot be decoded: {error}") from error
    return array.view(np.uint8) != 0 if dtype.kind == "b" else array.astype(dtype)


def labels_to_json(labels: np.ndarray) -> dict[str, Any]:
    """Class labels with their dtype. Instances of the user's own classes become their text."""
    if labels.dtype.kind == "O":
        plain = [label.value if isinstance(label, enum.Enum) else label for label in labels]
        plain = [level_of(label) if _is_foreign(label) else label for label in plain]
        labels = np.fromiter(plain, object, len(plain))
    return to_json(labels)


def labels_from_json(data: Any) -> np.ndarray:
    labels = from_json(data)
    if not isinstance(labels, np.ndarray) or labels.ndim != 1 or not labels.size:
        raise ValueError("the classes are not a list of labels")
    if len(set(labels.tolist())) != len(labels):
        raise ValueError("a class is repeated")
    return labels


def _is_foreign(value: Any) -> bool:
    data = to_json(value)
    return isinstance(data, dict) and data["type"] == "unstored"


def to_json(value: Any) -> Any:
    """Any value as strict JSON. What JSON lacks becomes an object with a "type"."""
    if is_on_gpu(value):
        value = to_host(value)
    if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biufMmUSTO":
        return _numpy_to_json(value)
    if isinstance(value, enum.Enum):
        return to_json(value.value)
    if value is None or isinstance(value, (bool, int, str)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"type": "float", "value": str(value)}
    if isinstance(value, (list, range)):
        return list(map(to_json, value))
    if isinstance(value, dict):
        return {"type": "dict", "value": [list(map(to_json, item)) for item in value.items()]}
    for name, kind in _SEQUENCES.items():
        if isinstance(value, kind):
            return {"type": name, "value": list(map(to_json, value))}
    for name, kind in _ISO_TYPES.items():
        if isinstance(value, kind):
            return {"type": name, "value": value.isoformat()}
    if isinstance(value, dt.timedelta):
        return {"type": "timedelta", "value": [value.days, value.seconds, value.microseconds]}
    if isinstance(value, bytes):
        return {"type": "bytes", "value": value.hex()}
    if isinstance(value, Decimal):
        return {"type": "decimal", "value": str(value)}
    if (labelled := by_label(value)) is not value:
        return to_json(labelled)
    if hasattr(type(value), "to_numpy"):  # such as a pandas Index of column names
        return to_json(np.asarray(value))
    if isinstance(value, Unstored):
        return {"type": "unstored", "value": value.name}
    return {"type": "unstored", "value": getattr(value, "__qualname__", type(value).__qualname__)}


def _numpy_to_json(value: Any) -> dict[str, Any]:
    array = np.asarray(value)
    dtype = array.dtype.newbyteorder("=") if array.dtype.kind != "T" else np.dtype(object)
    dtype = np.dtype(np.float64) if dtype == np.longdouble else dtype
    array = array.astype(dtype, copy=False)
    if dtype.kind in "biufMm":
        values = array_to_json(array.view(np.int64) if dtype.kind in "Mm" else array)
    else:
        values = list(map(to_json, array.ravel().tolist()))
    shape = list(array.shape) if isinstance(value, np.ndarray) else None
    return {"type": "numpy", "dtype": dtype.str, "shape": shape, "value": values}


def from_json(data: Any) -> Any:
    if isinstance(data, list):
        return list(map(from_json, data))
    if not isinstance(data, dict):
        return data
    kind, value = data["type"], data["value"]
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](map(from_json, value))
    if kind in _ISO_TYPES:
        return _ISO_TYPES[kind].fromisoformat(value)
    match kind:
        case "numpy":
            return _numpy_from_json(data)
        case "dict":
            return dict(map(from_json, value))
        case "float":
            return float(value)
        case "timedelta":
            return dt.timedelta(*value)
        case "bytes":
            return bytes.fromhex(value)
        case "decimal":
            return Decimal(value)
        case "unstored":
            return Unstored(str(value))
    raise ValueError(f"a value has the unknown type {shown(kind)}")


def _numpy_from_json(data: dict[str, Any]) -> Any:
    dtype, values = np.dtype(str(data["dtype"])), data["value"]
    if dtype.kind not in "biufMmUSO" or dtype.itemsize > _LONGEST_TEXT_TYPE:
        raise ValueError(f"an array has the unsupported type {shown(data['dtype'])}")
    if dtype.kind in "Mm":
        array = array_from(values, np.int64).view(dtype)
    elif dtype.kind in "biuf":
        array = array_from(values, dtype, finite=False)
    else:
        objects = np.fromiter(map(from_json, values), object, len(values))
        array = objects.astype(dtype)
        if array.tolist() != objects.tolist():
            raise ValueError(f"an array holds something other than {dtype.str} values")
    return array.reshape(())[()] if data["shape"] is None else array.reshape(data["shape"])
