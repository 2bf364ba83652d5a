"""What each worker of a cluster does in a fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuboost.backends.arrays import as_floats
from gpuboost.cluster import Cluster
from gpuboost.data.batches import Share
from gpuboost.data.columns import beside
from gpuboost.data.table import ALL
from gpuboost.data.targets import numeric_targets
from gpuboost.estimators.arguments import Given
from gpuboost.estimators.sharing import read_partitions, shared_weights
from gpuboost.linear.columns import in_callers_units, refuse_categories


def fit_boosted(
    model: Any,
    cluster: Cluster,
    holding: Sequence[dict[str, Any]],
    outlines: Sequence[Given] = (),
    verbose: int | None = None,
    xgb_model: Any = None,
) -> Any:
    """`holding` has the partitions of the training set, then of each evaluation set.

    Each set's outline has its `place`, and as `X` the number of the first set with that table.
    """
    shares: dict[int, Share] = {}
    sets = []
    for outline, arguments in zip(outlines, holding, strict=True):
        if outline.X not in shares:
            shares[outline.X] = Share(arguments["X"], cluster)
        sets.append(outline._replace(**arguments)._replace(X=shares[outline.X]))
    return model._fit(sets[0], sets[1:], verbose or 0, xgb_model)


def fit_linear(model: Any, cluster: Cluster, holding: Sequence[dict[str, Any]]) -> Any:
    (arguments,) = holding
    share = Share(arguments["X"], cluster)
    schema, table = share.learn(None, np.nan)
    refuse_categories(schema)
    targets = read_partitions(share, arguments["y"], lambda *y: numeric_targets(*y).T, "y").T
    weights = shared_weights(share, arguments.get("sample_weight"), "sample_weight")
    matrix = in_callers_units(schema, table.take(ALL))
    with beside(matrix):  # the solvers work in the precision of X, which must be the same for all
        common = np.result_type(*cluster.gather(matrix.dtype))
        matrix = matrix.astype(common, copy=False) if table.sparse else as_floats(matrix, common)
    limits = model._checked_limits()
    return model._fit_rows(schema, matrix, targets, weights, limits, cluster=cluster)
