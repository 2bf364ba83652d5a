"""The boosters' parameters: their defaults and what each accepts. See docs/parameters.md."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import wraps
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpuboost.backends.arrays import host_value
from gpuboost.data.cuts import MOST_BINS
from gpuboost.data.names import by_label, listed

_Kind = TypeVar("_Kind")


class Rule(NamedTuple):
    wanted: str
    accepts: Callable[[Any], bool]


def _whole(lowest: int, highest: float = 2**31 - 1) -> Rule:
    def accepts(value: Any) -> bool:
        return (
            isinstance(value, Integral)
            and not isinstance(value, bool)
            and lowest <= int(value) <= highest
        )

    return Rule(f"a whole number from {lowest} to {highest}", accepts)


def _number(wanted: str, test: Callable[[float], bool]) -> Rule:
    return Rule(
        wanted,
        lambda value: isinstance(value, Real) and math.isfinite(value) and test(float(value)),
    )


def _one_of(*choices: Any) -> Rule:
    wanted = " or ".join(map(repr, choices))
    return Rule(wanted, lambda value: np.isscalar(value) and value in choices)


def _either(*rules: Rule) -> Rule:
    wanted = ", or ".join(rule.wanted for rule in rules)
    return Rule(wanted, lambda value: any(rule.accepts(value) for rule in rules))


_ANYTHING = Rule("checked where it is used", lambda value: True)
_NOT_NEGATIVE = _number("a number that is at least 0", lambda x: x >= 0)
_POSITIVE = _number("a number above 0", lambda x: x > 0)
_SHARE = _number("above 0 and at most 1", lambda x: 0 < x <= 1)
_PROBABILITY = _number("from 0 to 1", lambda x: 0 <= x <= 1)
_FLAG = _one_of(True, False)
_GENERATOR = Rule(
    "a NumPy generator", lambda x: isinstance(x, np.random.RandomState | np.random.Generator)
)
_SEED = _either(_whole(-(2**63), 2**64 - 1), _GENERATOR)
_FEATURE_TYPES = Rule(
    "a list with 'c', or else 'q', 'float', 'int' or 'i', for each column",
    lambda x: (
        (isinstance(x, Mapping) or np.ndim(x) == 1)
        and all(kind in ("c", "q", "float", "int", "i") for kind in listed(x))
    ),
)
_NO_FEATURE_WEIGHTS = Rule(
    "left unset (columns are sampled evenly; drop or repeat columns of X instead)", lambda x: False
)
_NO_POSITION_BIAS = Rule("left unset (position bias is not estimated)", lambda x: False)

ALIASES = {
    "eta": "learning_rate",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "seed": "random_state",
    "nthread": "n_jobs",
}

# What n_estimators="auto" chooses, and `params_` shows.
CHOOSABLE = {
    "n_estimators": int,
    "learning_rate": float,
    "max_depth": int,
    "min_child_weight": float,
    "reg_lambda": float,
    "subsample": float,
    "colsample_bynode": float,
    "cuts_per_tree": int,
    "huber_slope": float,
}


def _unset(default: Any, rule: Rule = _ANYTHING) -> Any:
    """A parameter that is None until set, and then means `default`."""
    return field(default=None, metadata={"default": default, "rule": rule})


def _accepting_lambda(kind: type[_Kind]) -> type[_Kind]:
    """XGBoost's `lambda` is a Python keyword, so it arrives through ** and cannot be a field."""
    initialise = kind.__init__

    @wraps(initialise)
    def with_lambda(self: _Kind, **values: Any) -> None:
        if "lambda" in values:
            if values.get("reg_lambda") is not None:
                raise ValueError("lambda is another name for reg_lambda; set only one of them")
            values["reg_lambda"] = values.pop("lambda")
        initialise(self, **values)

    kind.__init__ = with_lambda  # type: ignore[method-assign, assignment]
    return kind


@_accepting_lambda
@dataclass(kw_only=True, repr=False, eq=False)
class Parameters:
    n_estimators: Any = field(
        default="auto", metadata={"default": 100, "rule": _either(_one_of("auto"), _whole(0))}
    )
    learning_rate: Any = _unset(0.3, _NOT_NEGATIVE)
    objective: Any = None
    booster: Any = _unset("gbtree", _one_of("gbtree", "dart", "gblinear"))
    base_score: Any = None

    max_depth: Any = _unset(6, _whole(0))
    max_leaves: Any = _unset(0, _whole(0))
    grow_policy: Any = _unset("depthwise", _one_of("depthwise", "lossguide"))
    tree_method: Any = _unset("hist", _one_of("hist", "auto", "exact"))
    max_bin: Any = _unset(256, _whole(2, MOST_BINS))
    gamma: Any = _unset(0.0, _NOT_NEGATIVE)
    reg_lambda: Any = _unset(1.0, _NOT_NEGATIVE)
    reg_alpha: Any = _unset(0.0, _NOT_NEGATIVE)
    min_child_weight: Any = _unset(1.0, _NOT_NEGATIVE)
    max_delta_step: Any = _unset(0.0, _NOT_NEGATIVE)
    subsample: Any = _unset(1.0, _SHARE)
    colsample_bytree: Any = _unset(1.0, _SHARE)
    colsample_bylevel: Any = _unset(1.0, _SHARE)
    colsample_bynode: Any = _unset(1.0, _SHARE)
    cuts_per_tree: Any = _unset(0, _whole(0, MOST_BINS))
    monotone_constraints: Any = None
    interaction_constraints: Any = None
    max_cat_to_onehot: Any = _unset(4, _whole(1))
    max_cat_threshold: Any = _unset(64, _whole(1))

    rate_drop: Any = _unset(0.0, _PROBABILITY)
    skip_drop: Any = _unset(0.0, _PROBABILITY)
    one_drop: Any = _unset(False, _FLAG)
    sample_type: Any = _unset("uniform", _one_of("uniform", "weighted"))
    normalize_type: Any = _unset("tree", _one_of("tree", "forest"))
    updater: Any = _unset("coord_descent", _one_of("coord_descent", "shotgun", "centred"))
    feature_selector: Any = _unset("cyclic", _one_of("cyclic"))

    scale_pos_weight: Any = _unset(1.0, _POSITIVE)
    class_weight: Any = None
    huber_slope: Any = _unset(1.0, _POSITIVE)
    tweedie_variance_power: Any = _unset(1.5, _number("above 1 and below 2", lambda x: 1 < x < 2))
    quantile_alpha: Any = None
    ndcg_exp_gain: Any = _unset(True, _FLAG)
    lambdarank_num_pair_per_sample: Any = _unset(32, _whole(1))
    lambdarank_normalization: Any = _unset(True, _FLAG)
    lambdarank_score_normalization: Any = _unset(True, _FLAG)
    lambdarank_pair_method: Any = _unset("topk", _one_of("topk"))
    lambdarank_unbiased: Any = _unset(False, _one_of(False))
    lambdarank_bias_norm: Any = _unset(None, _NO_POSITION_BIAS)

    eval_metric: Any = None
    early_stopping_rounds: Any = _unset(0, _whole(0))
    validation_fraction: Any = _unset(None, _number("above 0 and below 1", lambda x: 0 < x < 1))
    max_time: Any = _unset(math.inf, _POSITIVE)
    callbacks: Any = _unset((), Rule("a list", lambda x: isinstance(x, list | tuple)))

    categorical_features: Any = None
    feature_types: Any = _unset(None, _FEATURE_TYPES)
    missing: Any = math.nan
    importance_type: Any = _unset(
        "gain", _one_of("gain", "weight", "cover", "total_gain", "total_cover")
    )
    random_state: Any = _unset(0, _SEED)
    device: Any = "auto"
    n_jobs: Any = _unset(None, _whole(-(2**31), 4096))
    verbosity: Any = _unset(1, _whole(0, 3))

    # XGBoost's switches, accepted in the position that describes what is done anyway.
    enable_categorical: Any = _unset(True, _FLAG)
    sampling_method: Any = _unset("uniform", _one_of("uniform"))
    multi_strategy: Any = _unset("one_output_per_tree", _one_of("one_output_per_tree"))
    num_parallel_tree: Any = _unset(1, _one_of(1))
    validate_parameters: Any = _unset(True, _one_of(True))
    use_label_encoder: Any = _unset(False, _one_of(False))
    num_class: Any = _unset(None, _whole(1))
    feature_weights: Any = _unset(None, _NO_FEATURE_WEIGHTS)

    eta: Any = None
    alpha: Any = None
    min_split_loss: Any = None
    seed: Any = None
    nthread: Any = None


def given_parameters(source: Parameters) -> dict[str, Any]:
    """The parameters that the user set, checked, under their main names."""
    values = {spec.name: host_value(getattr(source, spec.name)) for spec in fields(Parameters)}
    given = {name: value for name, value in values.items() if value is not None}
    for alias, name in ALIASES.items():
        if alias in given and name in given:
            raise ValueError(f"{alias} is another name for {name}; set only one of them")
        if alias in given:
            given[name] = given.pop(alias)
    for name, value in given.items():
        check_value(name, value)
    if given.get("n_estimators") == "auto":
        del given["n_estimators"]
    if "feature_types" in given and "categorical_features" in given:
        raise ValueError("Set feature_types or categorical_features, not both")
    return given


def metric_list(eval_metric: Any) -> list[Any]:
    return list(eval_metric) if isinstance(eval_metric, list | tuple) else [eval_metric]


def check_value(name: str, value: Any) -> None:
    _require(Parameters.__dataclass_fields__[name].metadata.get("rule", _ANYTHING), name, value)


def check_count(name: str, value: Any) -> None:
    _require(_whole(1), name, value)


def _require(rule: Rule, name: str, value: Any) -> None:
    if not rule.accepts(value):
        raise ValueError(f"{name} must be {rule.wanted}, not {value!r}")


def with_defaults(given: dict[str, Any]) -> Parameters:
    """The settings of a fit: every parameter that was not given has XGBoost's default."""
    defaults = {
        spec.name: spec.metadata.get("default", spec.default) for spec in fields(Parameters)
    }
    if given.get("objective") == "count:poisson":
        defaults["max_delta_step"] = 0.7
    if given.get("booster") == "gblinear":
        defaults |= {"learning_rate": 0.5, "reg_lambda": 0.0}
    elif given.get("objective") in ("reg:gamma", "reg:logistic"):
        defaults["max_delta_step"] = 4.0  # Newton's step grows with a ratio, and not its log
    settings = Parameters(**defaults | given)
    if isinstance(types := by_label(settings.feature_types), Mapping):
        settings.categorical_features = {key: kind == "c" for key, kind in types.items()}
    elif types is not None:
        settings.categorical_features = [kind == "c" for kind in types]
    if _GENERATOR.accepts(settings.random_state):
        settings.random_state = int.from_bytes(settings.random_state.bytes(8), "little")
    return settings
