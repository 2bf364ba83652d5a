"""Reading the columns of XGBoost's JSON model: their names, their levels and what is missing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from gpuboost.data.encoding import MAX_LEVELS, Encoding
from gpuboost.data.names import describe
from gpuboost.data.schema import Schema
from gpuboost.data.values import Level, level_of, level_to_json, shown
from gpuboost.model.exportable import exported_codes
from gpuboost.model.xgboost_reader import Codes, Learner, listed_codes, trees_model

_PASS_LEVELS = "Pass them as levels={column: X[column].cat.categories}."


class _Splits:
    """What the trees do with one categorical column."""

    def __init__(self) -> None:
        self.listed: set[int] = set()  # the codes that go right at some node
        self.missing_goes_right = False  # at some node, so away from the codes that none lists


def read_columns(
    learner: Learner,
    own: dict[str, Any] | None,
    levels: Mapping[Any, Sequence[Any]],
    missing: Level,
) -> tuple[Schema, Codes]:
    """`own` is the schema that `to_xgboost` left in the file; `levels` are the user's."""
    n_features = int(learner["learner_model_param"]["num_feature"])
    categorical = _categorical_columns(learner)
    if own is not None:
        if levels:
            raise ValueError("it came from to_xgboost and knows its levels; leave levels unset")
        schema = Schema.from_dict(own | ({} if missing != missing else {"missing": missing}))
        if schema.n_features != n_features:
            raise ValueError(f"it has {n_features} features, but notes {schema.n_features}")
        return schema, _exported_codes(schema, categorical)

    names = learner.get("feature_names") or None
    given = {_position(column, names, categorical): values for column, values in levels.items()}
    columns, codes = [], {}
    for position, splits in categorical.items():
        name = describe(names, position)
        found = given[position] if position in given else _stored_levels(learner, position, name)
        if found is None:
            found = _codes_as_levels(learner, position, name, splits)
        by_code = _levels_by_code(found, name, splits, missing)
        order = sorted(by_code, key=lambda code: (isinstance(by_code[code], str), by_code[code]))
        encoding = Encoding("category", levels=[by_code[code] for code in order])
        columns.append({"position": position, **encoding.to_dict()})
        codes[position] = np.array(order)
    description = {
        "n_features": n_features,
        "names": names,
        "numbered": False,
        "missing": None if missing != missing else level_to_json(missing),
        "columns": columns,
        "dense_only": missing != 0 and "trees" in trees_model(learner),
    }
    return Schema.from_dict(description), codes


def _categorical_columns(learner: Learner) -> dict[int, _Splits]:
    kinds = learner.get("feature_types", ())
    columns = {position: _Splits() for position, kind in enumerate(kinds) if kind == "c"}
    for tree in trees_model(learner).get("trees", ()):
        for node, codes in listed_codes(tree).items():
            if tree["left_children"][node] != -1:
                splits = columns.setdefault(tree["split_indices"][node], _Splits())
                splits.listed.update(codes)
                splits.missing_goes_right |= not tree["default_left"][node]
    return columns


def _position(column: Any, names: list[str] | None, categorical: dict[int, _Splits]) -> int:
    """`column` is a position, a name, or a MultiIndex's label, which XGBoost joins with spaces."""
    name = " ".join(map(str, column)) if isinstance(column, tuple) else str(column)
    position = names.index(name) if names and name in names else column
    if position not in categorical:
        raise ValueError(f"levels names {shown(column)}, which is not a categorical column of it")
    return position


def _exported_codes(schema: Schema, categorical: dict[int, _Splits]) -> Codes:
    codes = {j: exported_codes(own) for j, own in schema.encodings.items() if own.levels}
    for position, known in codes.items():
        if position in categorical and (new := categorical[position].listed - set(known.tolist())):
            raise ValueError(
                f"it was trained on after to_xgboost, and uses code {min(new)} of "
                f"{schema.describe(position)}, which stood for no level then"
            )
    return codes


def _stored_levels(learner: Learner, position: int, name: str) -> Sequence[Any] | None:
    """A column's levels in the order of their codes, which XGBoost 3.1 and later keep."""
    encodings = trees_model(learner).get("cats", {}).get("enc")
    if not encodings or not (values := encodings[position]["values"]):
        return None
    if (offsets := encodings[position].get("offsets")) is None:
        return values
    text = np.array(values, np.int8).tobytes()
    if not text.isascii() and learner["version"] < [3, 4]:  # it took characters for bytes
        raise ValueError(
            f"{name} has levels that are not ASCII, which XGBoost stored cut short. {_PASS_LEVELS}"
        )
    return [text[start:stop].decode() for start, stop in pairwise(offsets)]


def _codes_as_levels(learner: Learner, position: int, name: str, splits: _Splits) -> range:
    """The levels of a column that XGBoost was given as codes, if its splits alone settle them."""
    # A frame's codes are not its values, and files before 1.4 do not show whether it was one.
    if learner.get("feature_names") or learner["version"] < [1, 4]:
        raise ValueError(f"it does not record the levels of {name}. {_PASS_LEVELS}")
    if splits.missing_goes_right:  # a code that we did not know of would follow missing values
        raise ValueError(
            f"it does not record how many codes {name} has. Pass levels={{{position}: range(n)}}."
        )
    return range(min(max(splits.listed, default=0) + 1, MAX_LEVELS))


def _levels_by_code(
    found: Sequence[Any], name: str, splits: _Splits, missing: Level
) -> dict[Any, Level]:
    by_code: dict[Any, Level] = dict(enumerate(map(level_of, found)))
    if (largest := max(splits.listed, default=-1)) >= len(by_code):
        raise ValueError(f"{name} has {len(by_code)} levels, but uses code {largest}")
    # XGBoost compares the marker with a level's code, and gpuboost with the level itself.
    if len(by_code) > 1:
        by_code.pop(missing, None)
        if splits.listed and not isinstance(missing, str) and missing in by_code.values():
            raise ValueError(
                f"{name} has the level {missing}, which XGBoost took as a level although "
                f"missing={missing}. Give it another name, in X and in levels=."
            )
    return by_code
