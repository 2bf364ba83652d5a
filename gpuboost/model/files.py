"""Model files: strict JSON that is exact, written atomically, and checked when read.

The layout is described in docs/model-format.md.
"""

from __future__ import annotations

import json
import os
from numbers import Integral
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import numpy as np

import gpuboost
from gpuboost import backends
from gpuboost.data.schema import Schema
from gpuboost.data.values import shown
from gpuboost.model.atomic import write_atomically
from gpuboost.model.forest import NODE_DTYPES, Forest
from gpuboost.model.json_values import (
    array_from,
    array_to_json,
    from_json,
    labels_from_json,
    labels_to_json,
    to_json,
)
from gpuboost.model.validation import check_forest

__all__ = [
    "array_from",
    "array_to_json",
    "forest_from_dict",
    "forest_to_dict",
    "from_json",
    "labels_from_json",
    "labels_to_json",
    "load_model",
    "save_model",
    "to_json",
]

FilePath: TypeAlias = str | os.PathLike[str]

FORMAT = "gpuboost"
VERSION = 1
ESTIMATORS = ("GPUBoostRegressor", "GPUBoostClassifier", "GPUBoostRanker", "LinearRegression")
_FOREST_DTYPES = {
    "base_margin": np.float64,
    "tree_starts": np.int64,
    **NODE_DTYPES,
    "level_starts": np.int64,
    "levels": np.int32,
}
DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def save_model(model: Any, path: FilePath) -> None:
    public = public_class(type(model))
    parameters = public().get_params(deep=False)
    document = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": gpuboost.__version__,
        "estimator": public.__name__,
        "parameters": {name: to_json(getattr(model, name)) for name in parameters},
        "schema": model.schema_.to_dict(),
        "state": model._export_state(),
    }
    text = json.dumps(document, allow_nan=False, separators=(",", ":"))
    write_atomically(path, text.encode("ascii"))


def load_model(path: FilePath) -> Any:
    """The estimator that `save_model` wrote to `path`. Loading runs no code from the file."""
    content = Path(path).read_bytes()
    try:
        document = _parse(content)
        model = _estimator_from(document)
        model.schema_ = Schema.from_dict(document["schema"])
        model._import_state(document["state"])
    except DAMAGE as error:
        cause = f"it lacks the entry {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"Cannot load the model file {os.fspath(path)!r}: {cause}") from error
    fall_back_from_absent_gpu(model)
    return model


def public_class(kind: type) -> Any:
    """The public estimator that `kind` is, or derives from."""
    for base in kind.__mro__:
        if base.__name__ in ESTIMATORS and getattr(gpuboost, base.__name__, None) is base:
            return base
    raise TypeError(f"{kind.__name__} has no model file, as it is none of {', '.join(ESTIMATORS)}")


def fall_back_from_absent_gpu(model: Any) -> None:
    """Let a model that was fitted with device="cuda" predict where there is no GPU."""
    if isinstance(device := getattr(model, "device", None), str) and device.startswith("cuda"):
        try:
            backends.resolve("cuda")
        except RuntimeError:
            model.device = "auto"


def forest_to_dict(forest: Forest) -> dict[str, Any]:
    return {
        name: array_to_json(np.asarray(getattr(forest, name), dtype))
        for name, dtype in _FOREST_DTYPES.items()
    }


def forest_from_dict(data: dict[str, Any], schema: Schema) -> Forest:
    """A forest that compiled code can safely walk over any table of this schema."""
    arrays = {
        name: array_from(data[name], dtype, name=name, finite=False)
        for name, dtype in _FOREST_DTYPES.items()
    }
    forest = Forest(**arrays)
    check_forest(forest, schema)
    return forest


def _parse(content: bytes) -> dict[str, Any]:
    def refuse_constant(constant: str) -> NoReturn:
        raise ValueError(f"it holds {constant}, which JSON does not allow")

    try:
        document = json.loads(content, parse_constant=refuse_constant)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"it is truncated, damaged or not JSON ({error})") from error
    if isinstance(document, dict) and "learner" in document:
        raise ValueError("it is an XGBoost model. Open it with gpuboost.from_xgboost.")
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError("it is not in gpuboost's format")
    version = document["version"]
    if type(version) is not int or version < 1:
        raise ValueError(f"its format version is {shown(version)}")
    if version > VERSION:
        raise ValueError(
            f"its format version {version} is newer than this release reads ({VERSION}). "
            "Upgrade gpuboost."
        )
    return document


def _estimator_from(document: dict[str, Any]) -> Any:
    name = document["estimator"]
    if name not in ESTIMATORS:
        raise ValueError(f"its estimator {shown(name)} is none of {', '.join(ESTIMATORS)}")
    model = getattr(gpuboost, name)()
    known = model.get_params(deep=False)
    for parameter, value in document["parameters"].items():
        if parameter not in known:
            raise ValueError(
                f"{name} has no parameter {shown(parameter)}. "
                "If a newer release wrote the file, upgrade gpuboost."
            )
        setattr(model, parameter, from_json(value))
    # Predicting reads these; the others are checked by the next fit.
    for parameter, kind in (("device", str), ("n_jobs", Integral), ("nthread", Integral)):
        if not isinstance(value := getattr(model, parameter, None), (kind, type(None))):
            raise ValueError(f"its {parameter} is {shown(value)}")
    return model
