"""scikit-learn's `score`, for arrays that may be on a GPU."""

from __future__ import annotations

from typing import Any

from sklearn.base import ClassifierMixin, RegressorMixin

from gpuboost.backends import to_host


def collected(values: Any) -> Any:
    """Values in this process's memory, from a GPU, from Dask's workers or from their GPUs."""
    return to_host(values.compute() if hasattr(values, "__dask_graph__") else values)


def _score(metric: str, y: Any, predicted: Any, sample_weight: Any) -> float:
    from sklearn import metrics  # slow to import

    function = getattr(metrics, metric)
    return function(collected(y), collected(predicted), sample_weight=collected(sample_weight))


class Regressor(RegressorMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², the share of the variance of `y` that the predictions explain."""
        return _score("r2_score", y, self.predict(X), sample_weight)


class Classifier(ClassifierMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose predicted label is right."""
        return _score("accuracy_score", y, self.predict(X), sample_weight)
