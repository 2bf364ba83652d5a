"""Boosting for class labels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost import backends
from gpuboost.backends import Array, array_module, is_on_gpu, placed_like, to_host
from gpuboost.backends.arrays import count_true, sum_by
from gpuboost.boosting.parameters import Parameters
from gpuboost.boosting.sums import exact_sum
from gpuboost.cluster import ALONE, Cluster
from gpuboost.data.columns import beside
from gpuboost.data.containers import as_array
from gpuboost.data.examples import Examples
from gpuboost.data.names import by_label
from gpuboost.data.targets import encode_labels, learn_labels, numeric_targets
from gpuboost.estimators.arguments import Given
from gpuboost.estimators.boosted import BoostedEstimator
from gpuboost.estimators.predicting import IterationRange, rows_first
from gpuboost.estimators.scoring import Classifier
from gpuboost.estimators.sharing import label_specimens
from gpuboost.model.json_values import labels_from_json, labels_to_json

_FEW_CLASSES = 32  # so many may each have one example
_BINARY = ("binary:logistic", "reg:logistic")
_MULTICLASS = ("multi:softprob", "multi:softmax")


def _class_totals(codes: Array, weights: Array, n_classes: int, cluster: Cluster) -> Array:
    """The weight of each class, whatever the order of the rows."""
    sizes = to_host(sum_by(codes, n_classes))
    if weights is None:
        return cluster.sum(sizes)
    backend = backends.load("cuda" if is_on_gpu(codes) else "numpy")
    groups = np.split(weights[np.argsort(codes)], np.cumsum(sizes)[:-1].tolist())
    return np.array([exact_sum(backend, own, cluster) for own in groups])


class GPUBoostClassifier(Classifier, BoostedEstimator):
    """Gradient-boosted trees for labels of any type. See docs/parameters.md.

    A `y` of several 0/1 columns is a multilabel target.
    """

    classes_: np.ndarray
    multilabel_: bool

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def _read_targets(self, y: Any, n_rows: int, name: str, learn: bool) -> Array:
        if learn:
            y = as_array(y, name) if hasattr(y, "__dlpack__") and not hasattr(y, "shape") else y
            shape: Any = np.shape(y[:1]) if isinstance(y, list) else getattr(y, "shape", ())
            self.multilabel_ = len(shape) == 2 and shape[1] > 1
        if self.multilabel_:
            flags = numeric_targets(y, n_rows, name).reshape(n_rows, -1).T
            with beside(flags):
                other_values = count_true((flags != 0) & (flags != 1))
            if other_values:
                raise ValueError(f"{name} has several columns, so each must be a label of 0 or 1")
            if learn:
                self.classes_ = np.arange(len(flags))
            return flags
        if not learn:
            return encode_labels(y, self.classes_, n_rows, name)[None]
        self.classes_, codes = learn_labels(y, n_rows)
        if len(self.classes_) < 2:
            raise ValueError(f"y holds only one class, {self.classes_[0]}; at least two are needed")
        return codes[None]

    def _check_learned_targets(self, n_rows: int) -> None:
        if not self.multilabel_ and self.n_classes_ > max(n_rows / 2, _FEW_CLASSES):
            raise ValueError(
                f"y has {self.n_classes_:,} different labels in {n_rows:,} rows, so it looks "
                "like a quantity or an identifier. For a quantity, use GPUBoostRegressor."
            )

    def _learn_shared_targets(self, given: Given) -> None:
        specimens = label_specimens(given)
        self._read_targets(specimens, len(specimens), "y", learn=True)

    def _inherit_targets(self, earlier: Any, settings: Parameters) -> None:
        self.classes_, self.multilabel_ = earlier.classes_, earlier.multilabel_

    def _choose_objective(self, settings: Parameters, train: Examples) -> tuple[str, int]:
        name, n_classes = settings.objective, len(self.classes_)
        if name is None or callable(name):
            name = _BINARY[0]
        if name not in _BINARY + (() if self.multilabel_ else _MULTICLASS):
            known = _BINARY + _MULTICLASS
            raise ValueError(f"objective {name!r} does not suit these labels; choose from {known}")
        if settings.num_class not in (None, n_classes):
            raise ValueError(f"num_class is {settings.num_class}, but y has {n_classes} classes")
        if self.multilabel_ or name in _MULTICLASS:
            return name, n_classes
        return (name, 1) if n_classes == 2 else (_MULTICLASS[0], n_classes)

    def _is_stratified(self) -> bool:
        return not self.multilabel_

    def _weigh(self, settings: Parameters, train: Examples, cluster: Cluster = ALONE) -> Examples:
        wanted = by_label(settings.class_weight)
        if wanted is None:
            return train
        if self.multilabel_:
            raise ValueError("class_weight is not for multilabel targets; use scale_pos_weight")
        codes = train.targets[0].astype(np.int64)
        weights = None if train.weights is None else placed_like(train.weights, codes)
        if isinstance(wanted, str) and wanted == "balanced":
            totals = _class_totals(codes, weights, len(self.classes_), cluster)
            factors = totals.sum() / len(totals) / np.where(totals > 0, totals, 1)
        elif isinstance(wanted, Mapping):
            labels = list(self.classes_)
            unknown = [label for label in wanted if label not in labels]
            if unknown and any(label not in wanted for label in labels):
                raise ValueError(f"class_weight names {unknown[0]!r}, which is not a class in y")
            factors = np.array([wanted.get(label, 1.0) for label in labels], np.float64)
        else:
            raise ValueError(f"class_weight must be 'balanced' or a dict, not {wanted!r}")
        if not (np.isfinite(factors).all() and factors.min() >= 0 < factors.max()):
            raise ValueError("class_weight must be finite, not negative, and not all zero")
        by_class = placed_like(factors, codes)[codes]
        return replace(train, weights=by_class if weights is None else by_class * weights)

    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: IterationRange = None,
    ) -> Array:
        """(rows, classes), in the order of `classes_`."""
        probabilities = self._predict(X, False, base_margin, iteration_range, validate_features)
        if len(probabilities) > 1:
            return probabilities.T
        with beside(probabilities):
            both = array_module(probabilities).empty((probabilities.shape[1], 2))
            both[:, 0], both[:, 1] = 1 - probabilities[0], probabilities[0]
        return both

    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: IterationRange = None,
    ) -> Array:
        """Each row's likeliest label. Labels that are not numbers come back on the host."""
        margins = self._predict(X, True, base_margin, iteration_range, validate_features)
        if output_margin:
            return rows_first(margins)
        with beside(margins):
            return self._labels_of(margins)

    def _labels_of(self, margins: Array) -> Array:
        if self.multilabel_:
            return (margins.T > 0).astype(np.int64)
        codes = margins.argmax(axis=0) if len(margins) > 1 else (margins[0] > 0).astype(np.int64)
        if is_on_gpu(codes) and self.classes_.dtype.kind in "biuf":
            return placed_like(self.classes_, codes)[codes]
        return self.classes_[to_host(codes)]

    def _export_targets(self) -> dict[str, Any]:
        return {"classes": labels_to_json(self.classes_), "multilabel": self.multilabel_}

    def _import_targets(self, state: dict[str, Any]) -> None:
        self.classes_ = labels_from_json(state["classes"])
        self.multilabel_ = bool(state["multilabel"])

    def _check_outputs(self) -> None:
        per_class = self.multilabel_ or self.link_ == "softmax"
        fits = self.model_.n_outputs == self.n_classes_ - (not per_class) and (
            per_class or self.n_classes_ == 2
        )
        if not fits or self.objective_ not in _BINARY + _MULTICLASS:
            raise ValueError(f"its forest and objective do not fit {self.n_classes_} classes")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
