"""Which parameters belong to which boosters and objectives. Elsewhere they are refused."""

from __future__ import annotations

from typing import Any

from gpuboost.boosting.parameters import CHOOSABLE, Parameters, metric_list

_TREE_PARAMETERS = (
    "max_depth",
    "max_leaves",
    "grow_policy",
    "tree_method",
    "max_bin",
    "gamma",
    "min_child_weight",
    "subsample",
    "colsample_bytree",
    "colsample_bylevel",
    "colsample_bynode",
    "cuts_per_tree",
    "monotone_constraints",
    "interaction_constraints",
    "max_cat_to_onehot",
    "max_cat_threshold",
)
_DART_PARAMETERS = ("rate_drop", "skip_drop", "one_drop", "sample_type", "normalize_type")
_RANKING_PARAMETERS = (
    "ndcg_exp_gain",
    "lambdarank_num_pair_per_sample",
    "lambdarank_normalization",
    "lambdarank_score_normalization",
    "lambdarank_pair_method",
    "lambdarank_unbiased",
)
BOOSTERS_OF: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_TREE_PARAMETERS, ("gbtree", "dart")),
    **dict.fromkeys(_DART_PARAMETERS, ("dart",)),
    **dict.fromkeys(("updater", "feature_selector"), ("gblinear",)),
}

# The objectives and metrics that read each parameter.
READERS_OF: dict[str, tuple[str, ...]] = {
    "huber_slope": ("reg:pseudohubererror", "mphe"),
    "tweedie_variance_power": ("reg:tweedie", "tweedie-nloglik", "tweedie-deviance"),
    "quantile_alpha": ("reg:quantileerror", "quantile"),
    **dict.fromkeys(_RANKING_PARAMETERS, ("rank:ndcg", "rank:pairwise")),
}


def choosable_values(settings: Parameters) -> dict[str, Any]:
    """The CHOOSABLE settings that this booster and objective read, as Python numbers."""
    return {
        name: kind(getattr(settings, name))
        for name, kind in CHOOSABLE.items()
        if settings.booster in BOOSTERS_OF.get(name, (settings.booster,))
        and settings.objective in READERS_OF.get(name, (settings.objective,))
    }


def refuse_inapplicable(given: dict[str, Any], settings: Parameters, objective: str) -> None:
    in_use = [objective, *metric_list(settings.eval_metric)]
    for name in given:
        if name in BOOSTERS_OF and settings.booster not in BOOSTERS_OF[name]:
            wanted = " or ".join(map(repr, BOOSTERS_OF[name]))
            raise ValueError(f"{name} is only for booster={wanted}, not {settings.booster!r}")
        if name in READERS_OF and not any(reader in in_use for reader in READERS_OF[name]):
            raise ValueError(f"{name} is only for {' or '.join(READERS_OF[name])}, not {objective}")
    if "max_bin" in given and settings.tree_method == "exact":
        raise ValueError("max_bin is not for tree_method='exact', which gives each value a bin")
