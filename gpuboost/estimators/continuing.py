"""Going on from an earlier model, on a table that may have new category levels."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, islice
from numbers import Integral
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gpuboost.boosting.boosters import Model
from gpuboost.boosting.parameters import Parameters, given_parameters
from gpuboost.data import sparse
from gpuboost.data.batches import Pieces, cluster_of
from gpuboost.data.columns import Numbers, beside
from gpuboost.data.containers import open_frame
from gpuboost.data.dataset import Dataset
from gpuboost.data.encoding import EMPTY, Encoding, learn_encoding
from gpuboost.data.merging import merged_encoding
from gpuboost.data.names import declared_positions, match_columns
from gpuboost.data.schema import Schema
from gpuboost.model.forest import Forest, starts_of
from gpuboost.model.json_values import to_json

# Parameters that may differ between an interrupted fit and the one that resumes it.
_FREE_ON_RESUMING = {"n_estimators", "callbacks", "max_time", "device", "n_jobs", "verbosity"}


def check_resumable(checkpoint: Any, estimator: Parameters, same_levels: bool) -> int:
    """Refuse a checkpoint that another job wrote. Return the seed that it was trained with."""
    if not same_levels or checkpoint._outcome().unfinished is None:
        raise ValueError("The checkpoint to resume was written by another job. Remove it.")
    then, now = given_parameters(checkpoint), {"random_state": 0} | given_parameters(estimator)
    if not isinstance(now["random_state"], Integral):  # a generator gives another seed each time
        now["random_state"] = then["random_state"]
    now["random_state"] = int(now["random_state"])
    for name in sorted((then.keys() | now.keys()) - _FREE_ON_RESUMING):
        if isinstance(then.get(name), np.ndarray):  # which is how 0.1.0 stored a Series
            now[name] = np.asarray(now[name]) if name in now else None
        if to_json(then.get(name)) != to_json(now.get(name)):
            raise ValueError(
                f"The checkpoint to resume has {name}={then.get(name)!r}, not {now.get(name)!r}. "
                "Remove it, or pass it as xgb_model."
            )
    return then["random_state"]


def with_labels_of(schema: Schema, X: Any) -> Schema:
    """A stored schema may not record that its names were integers, which `X` then shows."""
    source = X.X if isinstance(X, Dataset) else X
    if not schema.names or schema.labels.has_integers:
        return schema
    names = set(schema.names)
    labels = (open_frame(piece).labels or () for piece in islice(_pieces(source), 1))
    found = any(type(label) is int and str(label) in names for label in chain(*labels))
    if not any(cluster_of(source).gather(found)):
        return schema
    return Schema.from_dict(schema.to_dict() | {"integer_labels": True})


def _pieces(source: Any) -> Iterable[Any]:
    return source if isinstance(source, Pieces) else [source]


def widen(schema: Schema, model: Model, X: Any, categorical_features: Any) -> tuple[Schema, Model]:
    """A schema that also knows the levels in `X`, and the model, predicting the same, under it."""
    source = X.X if isinstance(X, Dataset) else X
    found = [_wider_encodings(schema, piece, categorical_features) for piece in _pieces(source)]
    found = list(chain(*cluster_of(source).gather(found)))
    changed = {
        j: merged_encoding([own[j] for own in found if j in own], schema.describe(j))
        for j in sorted(set(chain(*found)))
    }
    if not changed:
        same = isinstance(X, Dataset) and X.schema.to_dict() == schema.to_dict()
        return X.schema if same else schema, model
    if not isinstance(model, Forest):
        raise ValueError(
            f"{schema.describe(next(iter(changed)))} has values that xgb_model never saw, and "
            "only trees can take on new ones. Fit a new model."
        )
    return schema.with_encodings(schema.encodings | changed), _recoded(model, schema, changed)


def _wider_encodings(schema: Schema, X: Any, categorical_features: Any) -> dict[int, Encoding]:
    frame = open_frame(X)
    order = match_columns(frame, schema.names, schema.numbered, schema.n_features)
    declared = declared_positions(categorical_features, schema.labels)
    positions = [j for j, old in schema.encodings.items() if old.levels or old == EMPTY]
    sources = [order[position] if order else position for position in positions]
    if issparse(view := frame.view()):
        columns: Any = map(Numbers, sparse.dense_columns(sparse.canonical(view), sources))
    else:
        columns = map(frame.column, sources, map(schema.describe, positions))
    changed = {}
    with beside(view):
        for position, column in zip(positions, columns, strict=True):
            old, name = schema.encoding(position), schema.describe(position)
            categorical = bool(old.levels) or position in declared
            new = learn_encoding(column, name, categorical, schema.missing)[0]
            if old.levels:
                old.apply(column, name, schema.missing)  # refuses a column that changed its type
                levels = {*old.levels, *(new.levels or ())}
                new = replace(old, levels=sorted(levels, key=lambda x: (isinstance(x, str), x)))
            if new != old:
                changed[position] = new
    return changed


def _recoded(forest: Forest, schema: Schema, changed: dict[int, Encoding]) -> Forest:
    """A level that a tree never saw went the way of missing values there, and still does."""
    sets = np.split(forest.levels, forest.level_starts[1:-1]) if forest.n_trees else []
    for position, new in changed.items():
        if (old_levels := schema.levels[position]) is None:
            continue
        codes = np.array([new.code_of[level] for level in old_levels], np.int32)
        fresh = np.setdiff1d(np.arange(len(new.code_of), dtype=np.int32), codes)
        for node in np.flatnonzero(forest.feature == position):
            own = codes[sets[node]]
            sets[node] = np.union1d(own, fresh) if forest.default_left[node] else own
    return replace(
        forest,
        level_starts=starts_of(np.array([len(own) for own in sets], np.int64)),
        levels=np.concatenate([forest.levels[:0], *sets]),
    )
