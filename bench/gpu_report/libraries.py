"""gpuboost and its peers behind one interface, with the same settings for their trees."""

from __future__ import annotations

import json
import tomllib
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

_SETTINGS = {"learning_rate": 0.3, "max_bin": 256, "reg_lambda": 1, "min_child_weight": 1}


class Library:
    """A classifier that is trained on the GPU, or with `on_gpu` false on the CPU."""

    name: str

    def __init__(self, on_gpu: bool = True) -> None:
        self.on_gpu = on_gpu

    @property
    def module(self) -> Any:
        return import_module(self.name)

    def obstacle(self) -> str | None:
        """Why it cannot be timed here."""
        if find_spec(self.name) is None:
            return "not installed"
        return "cannot use CUDA" if self.on_gpu and not self.has_cuda() else None

    def has_cuda(self) -> bool:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, depth: int, trees: int, classes: int) -> Any:
        raise NotImplementedError

    def device_of(self, model: Any) -> str:
        raise NotImplementedError

    def check_device(self, model: Any) -> None:
        """XGBoost, for one, falls back to the CPU with no more than a warning."""
        if self.on_gpu and not (device := self.device_of(model)).startswith("cuda"):
            raise RuntimeError(f"{self.name} ran on {device!r}, not on the GPU")


class GPUBoost(Library):
    name = "gpuboost"

    def fit(self, X: Any, y: Any, depth: int, trees: int, classes: int) -> Any:
        return self.classifier(depth, trees, "cuda" if self.on_gpu else "cpu").fit(X, y)

    def classifier(self, depth: int, trees: int, device: str) -> Any:
        kind = self.module.GPUBoostClassifier
        return kind(n_estimators=trees, max_depth=depth, device=device, **_SETTINGS)

    def device_of(self, model: Any) -> str:
        return model.device_

    def predict(self, model: Any, X: Any) -> Any:
        return model.predict_proba(X)

    def explain(self, model: Any, X: Any) -> Any:
        return model.shap_values(X)


class XGBoost(Library):
    name = "xgboost"

    def has_cuda(self) -> bool:
        return self.module.build_info()["USE_CUDA"]

    def fit(self, X: Any, y: Any, depth: int, trees: int, classes: int) -> Any:
        where = {"device": "cuda"} if self.on_gpu else {"n_jobs": 1}
        model = self.module.XGBClassifier(n_estimators=trees, max_depth=depth, **where, **_SETTINGS)
        return model.fit(X, y)

    def device_of(self, model: Any) -> str:
        return json.loads(model.get_booster().save_config())["learner"]["generic_param"]["device"]

    def predict(self, model: Any, X: Any) -> Any:
        """Its predict_proba would copy a device's results to the host, and ours does not."""
        return model.get_booster().inplace_predict(X)

    def explain(self, model: Any, X: Any) -> Any:
        return model.get_booster().predict(self.module.DMatrix(X), pred_contribs=True)


class Bonsai(Library):
    """bonsai-gbt, through `train`, since its estimators take only arrays on the host."""

    name = "bonsai"

    def has_cuda(self) -> bool:
        return self.module.cuda_available()

    def fit(self, X: Any, y: Any, depth: int, trees: int, classes: int) -> Any:
        # Its softmax has half of XGBoost's hessian, so halved settings give the same leaves.
        scale = 1 if classes == 2 else 0.5
        parameters = {
            "dispatch.grower_name": "cuda_depthwise" if self.on_gpu else "depthwise",
            "dispatch.objective_name": "logloss" if classes == 2 else "softmax",
            "booster.n_iters": trees,
            "booster.learning_rate": scale * _SETTINGS["learning_rate"],
            "bin_mapper.max_bin": 255,  # its default, and what its published figures use
            "tree.max_depth": depth,
            "tree.max_leaves": 2**depth,
            "tree.lambda_l2": scale * _SETTINGS["reg_lambda"],
            "tree.min_child_hess": scale * _SETTINGS["min_child_weight"],
            "tree.min_data_in_leaf": 1,  # the others have no such floor
        }
        if classes > 2:
            parameters["objective.n_classes"] = classes
        return self.module.train(parameters, X, y.astype(np.float32, copy=False))

    def device_of(self, model: Any) -> str:
        """The grower that trained it. One whose name starts with "cuda" raises without a GPU."""
        return tomllib.loads(model.config_toml)["dispatch"]["grower_name"]


LIBRARIES = {kind.name: kind for kind in (GPUBoost, XGBoost, Bonsai)}
