"""Columns and their values in the user's own terms."""

from __future__ import annotations

import numpy as np

from gpuboost.data.encoding import DATETIME_KINDS, Encoding
from gpuboost.data.schema import Schema

_LATEST_SECOND = 9e12  # in microseconds it still fits int64


def feature_names(schema: Schema) -> list[str]:
    """The columns' names, or XGBoost's "f0", "f1"... where they had none."""
    prefix = "" if schema.numbered else "f"
    return list(schema.names or (f"{prefix}{position}" for position in range(schema.n_features)))


def readable(encoding: Encoding, values: np.ndarray) -> np.ndarray:
    """A column's floats as objects: levels, dates as text, or numbers. Missing values stay NaN."""
    result = values.astype(object)
    if encoding.levels is not None:
        known = ~np.isnan(values)
        result[known] = np.array(encoding.levels, object)[values[known].astype(np.int64)]
    elif encoding.kind in DATETIME_KINDS:
        known = np.abs(values + encoding.origin) < _LATEST_SECOND
        times = np.round((values[known] + encoding.origin) * 1e6).astype("datetime64[us]")
        zone = "" if encoding.kind == "datetime" else " UTC"
        texts = np.datetime_as_string(times, unit="auto").tolist()
        result[known] = [text.replace("T", " ") + zone for text in texts]
    elif encoding.origin:
        known = np.isfinite(values)
        result[known] = [int(encoding.origin) + int(own) for own in np.ceil(values[known])]
    return result


def shortened(text: object, most: int = 40) -> str:
    """One line of printable characters."""
    line = "".join(own if own.isprintable() else " " for own in str(text))
    return line if len(line) <= most else f"{line[: most // 2]}…{line[1 - most // 2 :]}"
