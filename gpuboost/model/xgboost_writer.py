"""Writing a boosted model as XGBoost's JSON model, which Treelite and Triton also read."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.model.atomic import write_atomically
from gpuboost.model.exportable import check_columns, exportable_forest
from gpuboost.model.files import FilePath
from gpuboost.model.forest import Forest
from gpuboost.model.linear import LinearModel

ATTRIBUTE = "gpuboost"  # holds the levels and class labels, for `from_xgboost`
_VERSION = [2, 1, 0]  # the release whose layout this is
_NO_PARENT = 2**31 - 1
_NEUTRAL_SCORES = {"logistic": 0.5, "exp": 1.0}

# XGBoost refuses a file without its objective's block. Each entry is that block's name and keys.
_REGRESSION = "reg_loss_param", {"scale_pos_weight": 1}
_RANKING: tuple[str, dict[str, Any]] = "lambdarank_param", {}
OBJECTIVE_BLOCKS: dict[str, tuple[str | None, dict[str, Any]]] = {
    "reg:squarederror": _REGRESSION,
    "reg:squaredlogerror": _REGRESSION,
    "reg:absoluteerror": (None, {}),
    "reg:logistic": _REGRESSION,
    "reg:gamma": _REGRESSION,
    "binary:logistic": _REGRESSION,
    "reg:pseudohubererror": ("pseudo_huber_param", {"huber_slope": 1}),
    "reg:tweedie": ("tweedie_regression_param", {"tweedie_variance_power": 1.5}),
    "reg:quantileerror": ("quantile_loss_param", {"quantile_alpha": 0.5}),
    "count:poisson": ("poisson_regression_param", {"max_delta_step": 0.7}),
    "multi:softprob": ("softmax_multiclass_param", {"num_class": 0}),
    "rank:ndcg": _RANKING,
    "rank:pairwise": _RANKING,
}


def write_xgboost(
    path: FilePath,
    model: Any,
    schema: Schema,
    objective: str,
    link: str,
    parameters: dict[str, Any],
    targets: dict[str, Any],
) -> None:
    """`parameters` are the estimator's, and `targets` is what it knows of its labels, as JSON."""
    if link.startswith("sorted"):
        raise ValueError(
            "Cannot export: several quantiles are sorted so that they never cross, which XGBoost's "
            "format does not record. Use to_onnx, or fit one model for each quantile."
        )
    n_outputs, n_classes = model.n_outputs, model.n_outputs if link == "softmax" else 0
    objective = "multi:softprob" if n_classes else objective
    base_score, rest = _scalar_base(model.base_margin, link)
    if isinstance(model, LinearModel):
        booster = _linear_booster(model, rest, schema)
    else:
        booster = _tree_booster(exportable_forest(model, schema, True), rest, schema.n_features)
    is_categorical = [levels is not None for levels in schema.levels]
    learner = {
        "attributes": {ATTRIBUTE: json.dumps({"schema": schema.to_dict(), "targets": targets})},
        "feature_names": _usable_names(schema),
        "feature_types": ["c" if own else "float" for own in is_categorical] * any(is_categorical),
        "gradient_booster": booster,
        "learner_model_param": {
            "base_score": f"{base_score:.8e}",  # XGBoost 2 ignores one with more digits
            "boost_from_average": "0",
            "num_class": str(n_classes),
            "num_feature": str(schema.n_features),
            "num_target": str(1 if n_classes else n_outputs),
        },
        "objective": _objective(objective, parameters | {"num_class": n_classes}),
    }
    # XGBoost does not decode \u escapes, and spells infinity as Python does.
    document = {"learner": learner, "version": _VERSION}
    text = json.dumps(document, ensure_ascii=False, separators=(",", ":"))
    if Path(path).suffix == ".ubj":
        raise ValueError("to_xgboost writes JSON, which XGBoost will not read from a .ubj file")
    write_atomically(path, text.encode())


def _scalar_base(base_margin: np.ndarray, link: str) -> tuple[float, np.ndarray]:
    """A `base_score` that every release reads exactly, and the margins that it leaves over."""
    if link != "identity" or len(base_margin) > 1:
        return _NEUTRAL_SCORES.get(link, 0.0), base_margin
    score = float(np.float32(_within_float32(base_margin)[0]))
    return score, base_margin - score


def _within_float32(values: np.ndarray) -> np.ndarray:
    if np.abs(values).max() > np.finfo(np.float32).max:
        raise ValueError("Cannot export: the model's values are outside the range of float32")
    return values


def _linear_booster(model: LinearModel, rest: np.ndarray, schema: Schema) -> dict[str, Any]:
    check_columns(schema, np.flatnonzero(model.coefficients.any(axis=0)), True)
    weights = _floats(_within_float32(np.append(model.coefficients.T, model.bias + rest)))
    return {"name": "gblinear", "model": {"boosted_rounds": model.n_rounds, "weights": weights}}


def _tree_booster(forest: Forest, rest: np.ndarray, n_features: int) -> dict[str, Any]:
    """The first round's trees take on the `rest` of the base margin."""
    sizes, values = np.diff(forest.tree_starts[: forest.n_outputs + 1]), forest.value.copy()
    values[: sizes.sum()] += np.repeat(rest, sizes)
    forest = replace(forest, value=_within_float32(values))
    model = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(forest.n_trees)},
        "iteration_indptr": list(range(0, forest.n_trees + 1, forest.n_outputs)),
        "tree_info": list(range(forest.n_outputs)) * forest.n_rounds,
        "trees": [_tree(forest, number, n_features) for number in range(forest.n_trees)],
    }
    return {"name": "gbtree", "model": model}


def _usable_names(schema: Schema) -> list[str]:
    """The columns' names, unless XGBoost would refuse any table that has them."""
    text = "".join(schema.names or ())
    return schema.names or [] if text.isprintable() and not set(text) & set("[]<") else []


def _objective(name: str, parameters: dict[str, Any]) -> dict[str, Any]:
    block, defaults = OBJECTIVE_BLOCKS[name]
    if block is None:
        return {"name": name}
    values = {
        key: own if parameters.get(key) is None else parameters[key]
        for key, own in defaults.items()
    }
    return {
        "name": name,
        block: {key: str(np.squeeze(own).tolist()) for key, own in values.items()},
    }


def _floats(values: np.ndarray) -> list[float]:
    """The float32 values, as floats that print with no more digits than they need."""
    return values.astype(np.float32).astype(str).astype(np.float64).tolist()


def _tree(forest: Forest, number: int, n_features: int) -> dict[str, Any]:
    first, stop = forest.tree_starts[number : number + 2].tolist()
    nodes, largest = slice(first, stop), np.finfo(np.float32).max
    left, is_split = forest.left[nodes], forest.feature[nodes] >= 0
    parents = np.full(stop - first, _NO_PARENT)
    parents[left[is_split]] = parents[left[is_split] + 1] = np.flatnonzero(is_split)
    categorical, starts = (
        np.flatnonzero(forest.categorical[nodes]),
        forest.level_starts[first : stop + 1],
    )
    return {
        "id": number,
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(n_features),
            "num_nodes": str(stop - first),
            "size_leaf_vector": "1",
        },
        "left_children": left.tolist(),
        "right_children": (left + is_split).tolist(),
        "parents": parents.tolist(),
        "split_indices": np.maximum(forest.feature[nodes], 0).tolist(),
        "split_type": forest.categorical[nodes].astype(int).tolist(),
        "split_conditions": _floats(
            np.where(is_split, forest.threshold[nodes], forest.value[nodes])
        ),
        "default_left": forest.default_left[nodes].astype(int).tolist(),
        "base_weights": _floats(forest.value[nodes]),
        "loss_changes": _floats(np.minimum(forest.gain[nodes], largest)),
        "sum_hessian": _floats(np.minimum(forest.cover[nodes], largest)),
        "categories": forest.levels[starts[0] : starts[-1]].tolist(),
        "categories_nodes": categorical.tolist(),
        "categories_segments": (starts[categorical] - starts[0]).tolist(),
        "categories_sizes": np.diff(starts)[categorical].tolist(),
    }
