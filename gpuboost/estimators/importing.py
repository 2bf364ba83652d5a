"""Turning a model of XGBoost's into an estimator."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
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
from gpuboost.model.xgboost_columns import read_columns
from gpuboost.model.xgboost_reader import Learner, attribute
from gpuboost.model.xgboost_writer import ATTRIBUTE, OBJECTIVE_BLOCKS

_KEPT_PARAMETERS = ("huber_slope", "tweedie_variance_power", "quantile_alpha")


@dataclass(frozen=True)
class _Wrapper:
    """What XGBoost's scikit-learn estimator knows beyond its Booster."""

    is_classifier: bool
    missing: Any
    classes: Any  # of the label encoder, which releases before 1.6 had
    tree_limit: int | None  # for each output; releases before 1.4 kept it here alone


def from_xgboost(
    source: Any,
    *,
    missing: Any = None,
    levels: Mapping[Any, Sequence[Any]] | None = None,
    use_best_iteration: bool | None = None,
) -> Any:
    """The estimator that predicts as an XGBoost model does: a JSON file, Booster or estimator.

    Pass `missing` unless the source is an estimator, or a file that one saved before XGBoost 2.0.
    XGBoost takes a sparse matrix's absent entries as missing, so the estimator reads sparse input
    only with `missing=0`. `levels` gives categorical columns, by name or position, their levels in
    the order of their codes, for a file that lacks them. `use_best_iteration` says whether to drop
    the rounds after `best_iteration`. Unset, it follows the source: XGBoost's estimators skip
    them, and a Booster does not.
    """
    is_file = isinstance(source, str | os.PathLike)
    if is_file:
        content, name = Path(source).read_bytes(), f"the XGBoost model {os.fspath(source)!r}"
    elif hasattr(source, "get_booster") or hasattr(source, "save_raw"):
        booster = source.get_booster() if hasattr(source, "get_booster") else source
        content, name = _as_json(booster), f"the {type(source).__name__}"
    else:
        raise TypeError(f"from_xgboost takes a path or an XGBoost model, not {shown(source)}")
    try:
        learner = xgboost_reader.parse(content)
        if hasattr(source, "get_booster"):
            wrapper: _Wrapper | None = _live_wrapper(source)
        else:
            wrapper = _saved_wrapper(learner)
            if use_best_iteration is None and not is_file:  # a Booster, even of such a file
                use_best_iteration = False
        marker = checked_marker(wrapper.missing if wrapper and missing is None else missing)
        return _estimator(learner, wrapper, marker, levels or {}, use_best_iteration)
    except DAMAGE as error:
        cause = f"it lacks the entry {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"Cannot import {name}: {cause}") from error


def _as_json(booster: Any) -> bytes:
    try:
        return bytes(booster.save_raw("json"))
    except TypeError:  # before 1.6, JSON goes only to a file
        with TemporaryDirectory() as folder:
            booster.save_model(path := os.path.join(folder, "model.json"))
            return Path(path).read_bytes()


def _live_wrapper(estimator: Any) -> _Wrapper:
    return _Wrapper(
        hasattr(estimator, "predict_proba"),
        getattr(estimator, "missing", None),
        getattr(getattr(estimator, "_le", None), "classes_", None),
        vars(estimator).get("best_ntree_limit"),
    )


def _saved_wrapper(learner: Learner) -> _Wrapper | None:
    """None if a Booster saved the file. Since 2.0, an estimator records only its type."""
    if not (saved := attribute(learner, "scikit_learn")):
        return None
    return _Wrapper(
        saved.get("_estimator_type") == "classifier" or "classes_" in saved,
        saved.get("missing"),
        saved.get("_le", {}).get("classes_"),
        saved.get("best_ntree_limit"),
    )


def _is_classifier(objective: str, wrapper: _Wrapper | None, own: dict[str, Any]) -> bool:
    if LOSSES[objective].link == "softmax":
        return True
    if wrapper:
        return wrapper.is_classifier
    return "classes" in own["targets"] if own else objective.startswith("binary:")


def _trees_kept(
    learner: Learner, n_outputs: int, wrapper: _Wrapper | None, use_best_iteration: bool | None
) -> int | None:
    """How many trees to import, or None for all."""
    if not (wrapper if use_best_iteration is None else use_best_iteration):
        return None
    if wrapper and learner["version"] < [1, 4]:  # its Booster's best_iteration may be stale
        return int(wrapper.tree_limit) * n_outputs if wrapper.tree_limit else None
    n_trees = xgboost_reader.trees_to_best_iteration(learner, n_outputs)
    if n_trees is None and use_best_iteration:
        raise ValueError(
            "a Booster before XGBoost 1.4 does not record how many trees make a round. Leave "
            "use_best_iteration unset, and predict with iteration_range=(0, best_ntree_limit)."
        )
    return n_trees


def _targets(link: str, n_outputs: int, wrapper: _Wrapper | None) -> dict[str, Any]:
    encoded = wrapper.classes if wrapper else None
    classes = np.arange(max(n_outputs, 2)) if encoded is None else np.asarray(encoded)
    return {"classes": labels_to_json(classes), "multilabel": n_outputs > 1 and link != "softmax"}


def _estimator(
    learner: Learner,
    wrapper: _Wrapper | None,
    missing: Level,
    levels: Mapping[Any, Sequence[Any]],
    use_best_iteration: bool | None,
) -> Any:
    objective, booster = learner["objective"]["name"], learner["gradient_booster"]["name"]
    if objective not in LOSSES:
        raise ValueError(f"its objective {shown(objective)} is not supported")
    if booster not in ("gbtree", "dart", "gblinear"):
        raise ValueError(f"its booster {shown(booster)} is not supported")
    link, own = LOSSES[objective].link, attribute(learner, ATTRIBUTE)
    if (objective, own.get("objective")) == ("reg:gamma", "reg:squaredlogerror"):
        objective = own["objective"]  # which `to_xgboost` could not name with this link
    model: Any
    learned: Any
    if _is_classifier(objective, wrapper, own):
        model = gpuboost.GPUBoostClassifier()
    elif objective.startswith("rank:"):
        model = gpuboost.GPUBoostRanker()
    else:
        model = gpuboost.GPUBoostRegressor()

    base = xgboost_reader.base_margin(learner, link)
    model.schema_, codes = read_columns(learner, own.get("schema"), levels, missing)
    if booster == "gblinear":
        refuse_categories(model.schema_)
        model.booster, learned = booster, xgboost_reader.read_linear(learner, base, model.schema_)
    else:
        n_trees = _trees_kept(learner, len(base), wrapper, use_best_iteration)
        learned = xgboost_reader.read_forest(learner, base, model.schema_, codes, n_trees)
    if objective == "reg:quantileerror" and len(base) > 1 and learner["version"] >= [3, 4]:
        link = "sorted"  # earlier releases let quantiles cross
    model.set_params(objective=objective, missing=model.schema_.missing, **_parameters(learner))
    model._adopt(Outcome(learned, objective, link, "xgboost", {}))
    model._import_targets(own.get("targets") or _targets(link, len(base), wrapper))
    model._check_outputs()
    return model


def _parameters(learner: Learner) -> dict[str, Any]:
    """Those that define the loss, so that training can go on. The file keeps no others."""
    block_name = OBJECTIVE_BLOCKS.get(learner["objective"]["name"], (None,))[0]
    block = learner["objective"].get(block_name, {})
    parameters = {}
    for name in block.keys() & _KEPT_PARAMETERS:
        texts = block[name].strip("[]()").split(",")
        values = [float(str(np.float32(text))) for text in texts if text]
        parameters[name] = values if len(values) > 1 else values[0]
    return parameters
