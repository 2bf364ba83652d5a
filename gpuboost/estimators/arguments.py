"""Reading the arguments of `fit` into sets of rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from gpuboost import backends
from gpuboost.backends import Array
from gpuboost.boosting.parameters import Parameters, metric_list
from gpuboost.data.batches import table_of
from gpuboost.data.binning import BinnedTable
from gpuboost.data.dataset import Dataset
from gpuboost.data.examples import Examples
from gpuboost.data.frames import as_frame
from gpuboost.data.names import declared_positions
from gpuboost.data.schema import Schema
from gpuboost.data.table import Table
from gpuboost.data.targets import numeric_targets, plain_numbers
from gpuboost.data.values import level_of

VALIDATION = "X_val: "
_ROWS_WORTH_SENDING = 1 << 17  # the host reads fewer in about the time of the GPU's waits


class Given(NamedTuple):
    """A training or evaluation set as the user gave it."""

    X: Any
    y: Any = None
    sample_weight: Any = None
    base_margin: Any = None
    qid: Any = None
    group: Any = None
    place: str = ""  # what its error messages start with

    def completed(self) -> Given:
        """With the targets and weights that a Dataset holds."""
        if not isinstance(self.X, Dataset):
            return self
        held = {name: getattr(self.X, name) for name in ("y", "sample_weight")}
        held = {name: value for name, value in held.items() if value is not None}
        for name in held:
            if getattr(self, name) is not None and getattr(self, name) is not held[name]:
                raise ValueError(f"{self.place}{name} was given both here and in the Dataset")
        return self._replace(**held)


def evaluation_sets(eval_set: Any, validation: Given, **lists: Sequence[Any] | None) -> list[Given]:
    """`eval_set`, with one of `lists` for each other field of Given, and then X_val if given."""
    items = [] if eval_set is None else eval_set
    if isinstance(items, list | tuple):
        items = [(item, None) if isinstance(item, Dataset) else item for item in items]
    if not isinstance(items, list) or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 for pair in items
    ):
        raise ValueError(
            "eval_set must be a list of Datasets or (X, y) pairs, such as [(X_valid, y_valid)]"
        )
    present = {name: values for name, values in lists.items() if values is not None}
    for name, values in present.items():
        if len(values) != len(items):
            raise ValueError(f"eval_set has {len(items)} sets, but {len(values)} items of {name}")
    sets = [
        Given(X, y, place=f"eval_set[{number}]: ")._replace(
            **{name: values[number] for name, values in present.items()}
        )
        for number, (X, y) in enumerate(items)
    ]
    if validation.X is not None:
        sets.append(validation._replace(place=VALIDATION))
    elif any(part is not None for part in validation[:-1]):
        raise ValueError("y_val, and the other arguments that end in _val, need X_val")
    return sets


def check_same_columns(train: Given, other: Given) -> None:
    """Columns of `y` and of offsets go by position, so another order would score the wrong ones."""
    for name in ("y", "base_margin"):
        parts = getattr(train, name), getattr(other, name)
        if not all(hasattr(part, "columns") for part in parts):
            continue
        ours, theirs = (getattr(as_frame(part), "labels", None) for part in parts)
        if ours and theirs and ours != theirs and set(ours) == set(theirs):
            raise ValueError(f"{other.place}{name} has the columns {theirs}. Order them as {ours}.")


def read_table(schema: Schema, X: Any) -> Table:
    """`X` as the user gave it, or a Table that `schema` has read already."""
    if isinstance(X, Dataset):
        return X.table_for(schema)
    return X if isinstance(X, Table) else table_of(schema, X)


def evaluation_table(schema: Schema, given: Given) -> Table:
    try:
        return read_table(schema, given.X)
    except ValueError as error:
        raise ValueError(f"{given.place}{error}") from error


def read_margin(base_margin: Any, n_rows: int, name: str) -> Array:
    if base_margin is None:
        return None
    return numeric_targets(base_margin, n_rows, name).reshape(n_rows, -1).T


def sent_to_device(settings: Parameters, n_rows: int, values: Any) -> Any:
    """A long table's plain numbers on the GPU that will train, which then checks and splits them.

    They stay where they are if a function of the user's is to get them there.
    """
    if n_rows < _ROWS_WORTH_SENDING or backends.resolve(settings.device)[0] != "cuda":
        return values
    has_function = any(map(callable, [settings.objective, *metric_list(settings.eval_metric)]))
    if has_function or (array := plain_numbers(values)) is None:
        return values
    with backends.use(settings.device) as backend:
        return backend.to_device(array)


def parameters_of_dataset(dataset: Dataset, given: dict[str, Any]) -> dict[str, Any]:
    """What a Dataset settles for a fit with the `given` parameters, which must not conflict."""
    exact = dataset.max_bin is None
    agrees = {
        "max_bin": given.get("max_bin", dataset.max_bin) == dataset.max_bin,
        "tree_method": "tree_method" not in given or (given["tree_method"] == "exact") == exact,
    }
    dataset.binned()  # which settles its device
    if given.get("device", "auto") != "auto":
        with backends.use(given["device"]) as backend:
            agrees["device"] = backend.device_name() == dataset.device
    for name, agreed in agrees.items():
        if not agreed:
            raise ValueError(
                f"{name}={given[name]!r} conflicts with {dataset}. "
                f"Leave {name} unset, or give it to the Dataset."
            )
    bins = {"tree_method": "exact"} if exact else {"max_bin": dataset.max_bin}
    return bins | {"device": dataset.device}


def check_schema(schema: Schema, settings: Parameters, source: str) -> None:
    """Refuse parameters that would read columns otherwise than `source` already has."""
    for column in declared_positions(settings.categorical_features, schema.labels):
        if schema.encoding(column).kind not in ("category", "empty"):
            raise ValueError(
                f"categorical_features names {schema.describe(column)}, which {source} "
                "does not hold as categories"
            )
    missing = settings.missing
    if missing is not None and missing == missing and level_of(missing) != schema.missing:
        raise ValueError(f"missing={missing!r} conflicts with the {schema.missing!r} of {source}")


def binned_already(train: Examples, sets: Sequence[Given]) -> dict[Table, BinnedTable]:
    """The bins that these Datasets hold, if those of the first are right for `train`."""
    datasets = [given.X for given in sets if isinstance(given.X, Dataset)]
    first = sets[0].X
    if isinstance(first, Dataset) and first.table is train.table and first.bins_suit(train.weights):
        return {own.table: own.binned() for own in datasets if first in (own, own.reference)}
    return {}
