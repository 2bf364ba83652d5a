"""What every estimator shares: the columns it was fitted on, and its model file."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuboost.backends.arrays import host_value
from gpuboost.data.schema import Schema
from gpuboost.estimators.display import Displaying
from gpuboost.model import files


class Estimator(Displaying):
    """A subclass sets `schema_` in `fit`, and implements `_export_state` and `_import_state`."""

    schema_: Schema

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen in `fit`."""
        return self.schema_.n_features

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns seen in `fit`, if they had names."""
        if self.schema_.names is None:
            raise AttributeError("feature_names_in_ is set only by fitting on named columns")
        return np.array(self.schema_.names, object)

    def save_model(self, path: files.FilePath) -> None:
        """Write the fitted model as JSON. An earlier file stays whole until the new one is."""
        check_is_fitted(self, "schema_")
        files.save_model(self, path)

    def load_model(self, path: files.FilePath) -> Self:
        """Become the model in this file, parameters included. On an error nothing changes."""
        loaded, expected = files.load_model(path), files.public_class(type(self))
        if type(loaded) is not expected:
            raise ValueError(
                f"The model file holds a {type(loaded).__name__}, not a {expected.__name__}. "
                "Open it with gpuboost.load_model."
            )
        settings = {k: v for k, v in vars(self).items() if "_" not in (k[0], k[-1])}
        self.__dict__ = settings | vars(loaded)
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Parameters that were given as device arrays would tie a pickle to a GPU."""
        state = super().__getstate__()
        return state | {name: host_value(own) for name, own in state.items() if name[-1] != "_"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "schema_" in state:
            files.fall_back_from_absent_gpu(self)

    def _export_state(self) -> dict[str, Any]:
        """What was learned, apart from the schema, as strict JSON."""
        raise NotImplementedError

    def _import_state(self, state: dict[str, Any]) -> None:
        """Check and restore what `_export_state` gave. The parameters and `schema_` are set."""
        raise NotImplementedError
