"""Writing a boosted model as XGBoost's JSON model, which Treelite and Triton also read."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.model.atomic import write_atomically
from gpuboost.model.exportable import (
    check_columns,
    exportable_forest,
    exported_codes,
    needs_export_inputs,
    with_children_swapped,
    within_float32,
)
from gpuboost.model.files import FilePath
from gpuboost.model.forest import Forest, starts_of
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
    encoded_inputs: bool,
) -> None:
    """`parameters` are the estimator's, and `targets` is what it knows of its labels, as JSON."""
    if link.startswith("sorted"):
        raise ValueError(
            "Cannot export: several quantiles are sorted so that they never cross, which XGBoost's "
            "format does not record. Use to_onnx, or fit one model for each quantile."
        )
    n_outputs, n_classes = model.n_outputs, model.n_outputs if link == "softmax" else 0
    objective = "multi:softprob" if n_classes else objective
    notes: dict[str, Any] = {"schema": schema.to_dict(), "targets": targets}
    if (objective, link) == ("reg:squaredlogerror", "exp"):
        notes["objective"] = objective
        objective = "reg:gamma"  # whose predictions are the exponentials of its margins too
    base_score, rest = _scalar_base(model.base_margin, link)
    if isinstance(model, LinearModel):
        used = np.flatnonzero(model.coefficients.any(axis=0))
        check_columns(schema, used, encoded_inputs)
        booster = _linear_booster(model, rest)
        reads_marker = used.size > 0 and schema.missing != 0  # a missing value counts as 0
    else:
        forest = _with_xgboost_sets(exportable_forest(model, schema, encoded_inputs), schema)
        booster = _tree_booster(forest, rest, schema.n_features)
        reads_marker = bool(((model.feature >= 0) & ~model.categorical).any())
    is_number = not isinstance(schema.missing, str) and schema.missing == schema.missing
    if reads_marker and is_number and not encoded_inputs:
        raise needs_export_inputs(f"XGBoost's format does not record missing={schema.missing}")
    is_categorical = [levels is not None for levels in schema.levels]
    learner = {
        "attributes": {ATTRIBUTE: json.dumps(notes)},
        "feature_names": _feature_names(schema),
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
    score = float(np.float32(within_float32(base_margin)[0]))
    return score, base_margin - score


def _linear_booster(model: LinearModel, rest: np.ndarray) -> dict[str, Any]:
    weights = _floats(within_float32(np.append(model.coefficients.T, model.bias + rest)))
    return {"name": "gblinear", "model": {"boosted_rounds": model.n_rounds, "weights": weights}}


def _with_xgboost_sets(forest: Forest, schema: Schema) -> Forest:
    """`levels` become the exported codes that go right. All else goes left, missing values too,
    as an unseen level must go with them."""
    features = np.unique(forest.feature[forest.categorical]).tolist()
    codes = {feature: exported_codes(schema.encoding(feature)) for feature in features}
    listed, sizes = [], np.zeros(len(forest.feature), np.int64)
    for node in np.flatnonzero(forest.categorical).tolist():
        own, left = codes[forest.feature[node]], forest.levels_of(node)
        listed.append(np.delete(own, left) if forest.default_left[node] else own[left])
        sizes[node] = len(listed[-1])
    # A set cannot be empty, so where all rows go one way, `x < -inf` sends them all right.
    empty = forest.categorical & (sizes == 0)
    swapped = np.where(empty, forest.default_left, forest.categorical & ~forest.default_left)
    forest = replace(
        forest,
        threshold=np.where(empty, -np.inf, forest.threshold),
        categorical=sizes > 0,
        level_starts=starts_of(sizes),
        levels=np.concatenate([np.zeros(0, np.int64), *listed]),
    )
    return with_children_swapped(forest, swapped)


def _tree_booster(forest: Forest, rest: np.ndarray, n_features: int) -> dict[str, Any]:
    """The first round's trees take on the `rest` of the base margin."""
    sizes, values = np.diff(forest.tree_starts[: forest.n_outputs + 1]), forest.value.copy()
    values[: sizes.sum()] += np.repeat(rest, sizes)
    forest = replace(forest, value=within_float32(values))
    model = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(forest.n_trees)},
        "iteration_indptr": list(range(0, forest.n_trees + 1, forest.n_outputs)),
        "tree_info": list(range(forest.n_outputs)) * forest.n_rounds,
        "trees": [_tree(forest, number, n_features) for number in range(forest.n_trees)],
    }
    return {"name": "gbtree", "model": model}


def _feature_names(schema: Schema) -> list[str]:
    """XGBoost would take a frame's own codes for ours. It checks names, so a categorical column
    gets one that no frame has by accident."""
    text = "".join(schema.names or ())
    names = schema.names if text.isprintable() and not set(text) & set("[]<") else None
    if not any(schema.levels) or not (schema.names or schema.numbered):
        return names or []
    names = names or list(map(str, range(schema.n_features)))
    return [
        f"{name} (codes from export_inputs)" if levels else name
        for name, levels in zip(names, schema.levels, strict=True)
    ]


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
