"""Turning a model of XGBoost's into an estimator."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import gpuboost
from gpuboost.boosting.objectives import LOSSES
from gpuboost.boosting.task import Outcome
from gpuboost.data.schema import checked_marker
from gpuboost.data.values import Level, shown
from gpuboost.linear.columns import refuse_categories
from gpuboost.model import xgboost_reader
from gpuboost.model.files import DAMAGE
from gpuboost.model.json_values import labels_to_json
from gpuboost.model.xgboost_writer import ATTRIBUTE, OBJECTIVE_BLOCKS

_KEPT_PARAMETERS = ("huber_slope", "tweedie_variance_power", "quantile_alpha")


def from_xgboost(
    source: Any, *, missing: Any = None, levels: Mapping[Any, Sequence[Any]] | None = None
) -> Any:
    """The estimator that predicts as an XGBoost model does: a JSON file, Booster or estimator.

    A file does not record `missing`. XGBoost takes a sparse matrix's absent entries as missing, so
    the estimator reads sparse input only with `missing=0`. `levels` gives categorical columns, by
    name or position, their levels in the order of their codes, for a file that lacks them.
    """
    if isinstance(source, str | os.PathLike):
        content, name = Path(source).read_bytes(), f"the XGBoost model {os.fspath(source)!r}"
    elif hasattr(source, "get_booster") or hasattr(source, "save_raw"):
        booster = source.get_booster() if hasattr(source, "get_booster") else source
        content, name = bytes(booster.save_raw("json")), f"the {type(source).__name__}"
        missing = getattr(source, "missing", None) if missing is None else missing
    else:
        raise TypeError(f"from_xgboost takes a path or an XGBoost model, not {shown(source)}")
    try:
        learner = xgboost_reader.parse(content)
        kind = getattr(source, "_estimator_type", None) or _saved_kind(learner)
        return _estimator(learner, kind, checked_marker(missing), levels or {})
    except DAMAGE as error:
        cause = f"it lacks the entry {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"Cannot import {name}: {cause}") from error


def _attribute(learner: dict[str, Any], name: str) -> dict[str, Any]:
    return json.loads(learner.get("attributes", {}).get(name, "{}"))


def _saved_kind(learner: dict[str, Any]) -> str:
    """The kind of estimator that the file names, or else that its objective suggests."""
    if own := _attribute(learner, ATTRIBUTE):
        return "classifier" if "classes" in own["targets"] else "regressor"
    classifies = learner["objective"]["name"].startswith(("binary:", "multi:"))
    suggested = "classifier" if classifies else "regressor"
    return _attribute(learner, "scikit_learn").get("_estimator_type", suggested)


def _estimator(
    learner: dict[str, Any], kind: str, missing: Level, levels: Mapping[Any, Sequence[Any]]
) -> Any:
    objective, booster = learner["objective"]["name"], learner["gradient_booster"]["name"]
    if objective not in LOSSES:
        raise ValueError(f"its objective {shown(objective)} is not supported")
    if booster not in ("gbtree", "dart", "gblinear"):
        raise ValueError(f"its booster {shown(booster)} is not supported")
    link, own = LOSSES[objective].link, _attribute(learner, ATTRIBUTE)
    model: Any
    learned: Any
    if objective.startswith("rank:"):
        model = gpuboost.GPUBoostRanker()
    elif kind == "classifier" or link == "softmax":
        model = gpuboost.GPUBoostClassifier()
    else:
        model = gpuboost.GPUBoostRegressor()

    base = xgboost_reader.base_margin(learner, link)
    model.schema_, codes = xgboost_reader.read_columns(learner, own.get("schema"), levels, missing)
    if booster == "gblinear":
        refuse_categories(model.schema_)
        model.booster, learned = booster, xgboost_reader.read_linear(learner, base, model.schema_)
    else:
        learned = xgboost_reader.read_forest(learner, base, model.schema_, codes)
    if objective == "reg:quantileerror" and len(base) > 1 and learner["version"] >= [3, 4]:
        link = "sorted"  # earlier releases let quantiles cross
    model.set_params(objective=objective, missing=model.schema_.missing, **_parameters(learner))
    model._adopt(Outcome(learned, objective, link, "xgboost", {}))
    numbered_classes = {
        "classes": labels_to_json(np.arange(max(len(base), 2))),
        "multilabel": len(base) > 1 and link != "softmax",
    }
    model._import_targets(own.get("targets", numbered_classes))
    model._check_outputs()
    return model


def _parameters(learner: dict[str, Any]) -> dict[str, Any]:
    """Those that define the loss, so that training can go on. The file keeps no others."""
    block_name = OBJECTIVE_BLOCKS.get(learner["objective"]["name"], (None,))[0]
    block = learner["objective"].get(block_name, {})
    parameters = {}
    for name in block.keys() & _KEPT_PARAMETERS:
        texts = block[name].strip("[]()").split(",")
        values = [float(str(np.float32(text))) for text in texts if text]
        parameters[name] = values if len(values) > 1 else values[0]
    return parameters
