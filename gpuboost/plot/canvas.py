"""What every plot starts from."""

from __future__ import annotations

from typing import Any

from sklearn.utils.validation import check_is_fitted

from gpuboost.estimators.xgboost_names import BoosterView

# For the user's own words, in which a dollar sign or an underscore is not markup.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def fitted(model: Any) -> Any:
    """The estimator, which may be given as its `get_booster()`."""
    model = model.estimator if isinstance(model, BoosterView) else model
    check_is_fitted(model)
    if not hasattr(model, "schema_"):
        raise TypeError(f"gpuboost.plot draws gpuboost's estimators, not a {type(model).__name__}")
    return model


def axes(given: Any, width: float = 6.4, height: float = 4.0) -> Any:
    if given is not None:
        return given
    from matplotlib import pyplot

    made = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    made.spines[["top", "right"]].set_visible(False)
    return made
