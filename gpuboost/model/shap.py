"""Exact path-dependent TreeSHAP, as the integral of a gradient.

Let each feature be known with probability t. A row then goes left at a split with some
probability, its "mix", and a subtree's mean is `right + mix * (left - right)`. A feature's Shapley
value is the integral, over t from 0 to 1, of the derivative of the root's mean by that feature's
probability. Each split adds `reach * slope * (left - right)` to that derivative, where `reach` is
the chance of getting there and `slope` is the derivative of the mix. So one tour of a tree serves
all features.

With d features on a path the integrand is a polynomial of degree d - 1, which d / 2 Gauss-Legendre
points integrate exactly. A backend takes three points in a pass. Its sums are integers, so that
they do not depend on the order of the trees, the passes or the threads.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuboost.backends import Array, to_host
from gpuboost.backends import records as r
from gpuboost.backends.structures import Tours
from gpuboost.data.table import Table
from gpuboost.model.forest import Forest, starts_of
from gpuboost.model.prediction import Predictor
from gpuboost.model.topology import Topology, leaf_means

_TOTAL_BITS = 60  # for the sum of each tree's largest leaf, which is half the most a value can be
_KEPT_TABLE_BYTES = 128 << 20
_TABLE_ROW_BYTES = 3 * 2 * r.SHAP_POINTS * 8


class _Timetable(NamedTuple):
    """When the tours reach each node, counted in visits."""

    starts: np.ndarray  # of each tree that has a split, and then the end
    arrival: np.ndarray
    cost: np.ndarray  # a subtree's visits, and the one on coming back from it


class _History(NamedTuple):
    """For each node, what the splits above it did with its own feature."""

    earlier: np.ndarray  # the depth of the last of them, or -1
    right_of_earlier: np.ndarray
    passing: np.ndarray  # the share of the cover that they let through
    most_features: int  # on any one path


class Explainer:
    """A forest made ready for SHAP values wherever its predictor runs."""

    def __init__(self, forest: Forest, predictor: Predictor) -> None:
        self._predictor, backend, trees = predictor, predictor.backend, predictor.trees
        shape = Topology(forest)
        times = _timetable(shape)
        history = _history(forest, shape, times)
        outputs = shape.tree % forest.n_outputs
        self._bias = forest.base_margin + np.bincount(
            outputs[shape.roots], leaf_means(forest, shape)[shape.roots], forest.n_outputs
        )

        leaves = np.where(shape.is_split, 0.0, forest.value)
        largest = np.zeros(forest.n_trees)
        np.maximum.at(largest, shape.tree, np.abs(leaves))
        bounds = np.bincount(outputs[shape.roots], largest, forest.n_outputs)
        units = np.ldexp(1.0, np.maximum(np.frexp(bounds)[1] - _TOTAL_BITS, -1000))
        self._units = backend.to_device(units[:, None, None])

        routes = backend.read_records(trees.routes, r.ROUTE)
        visits = _visits(shape, times, history, routes, leaves / units[outputs], outputs)
        deepest = int(visits["depth"].max(initial=0))
        self._tours = Tours(
            backend.to_device(times.starts), backend.to_device(visits), trees.sets, deepest
        )

        self._shares = backend.to_device(shape.left_share[shape.is_split])
        self._passing = backend.to_device(history.passing[shape.is_split])
        self._n_passes = -(-history.most_features // (2 * r.SHAP_POINTS))
        points, weights = np.polynomial.legendre.leggauss(r.SHAP_POINTS * self._n_passes or 1)
        self._points, self._weights = (points + 1) / 2, weights / 2
        n_kept = _KEPT_TABLE_BYTES // (_TABLE_ROW_BYTES * len(self._shares) or 1)
        self._kept = [self._tables(number) for number in range(min(n_kept, self._n_passes))]

    def _tables(self, number: int) -> Array:
        """One pass's (splits, what a row does, 2, points): the mixes, and the weighted slopes."""
        backend = self._predictor.backend
        own = slice(number * r.SHAP_POINTS, (number + 1) * r.SHAP_POINTS)
        points, weights = map(backend.to_device, (self._points[own], self._weights[own]))
        share, passing = self._shares[:, None], self._passing[:, None]
        through = points + (1 - points) * passing
        known = points / through  # the chance that the feature is known, given that it led here
        rate = weights * passing / (through * through)
        tables = backend.xp.empty((len(share), 3, 2, r.SHAP_POINTS))
        pulls = {r.ROW_STRAYED: 0.0, r.ROW_WENT_LEFT: 1 - share, r.ROW_WENT_RIGHT: -share}
        for state, pull in pulls.items():
            tables[:, state, 0] = share + pull * known
            tables[:, state, 1] = pull * rate
        return tables

    def values(self, table: Table) -> Array:
        """(rows, outputs, features + 1), bias last; on the device only if the table is on a GPU."""
        backend, columns = self._predictor.backend, self._predictor.binner.host.columns
        xp, place = (backend.xp, backend.to_device) if table.on_gpu else (np, to_host)
        result = xp.zeros((table.n_rows, len(self._bias), table.n_features + 1))
        result[:, :, -1] = place(self._bias)
        used = slice(0, -1) if len(columns) == table.n_features else place(columns)
        for rows, bins in self._predictor.binned_blocks(table) if self._n_passes else ():
            shape = len(self._bias), len(columns), rows.stop - rows.start
            totals = backend.xp.zeros(shape, np.int64)
            for number in range(self._n_passes):
                tables = self._kept[number] if number < len(self._kept) else self._tables(number)
                backend.add_contributions(bins, self._tours, tables, totals)
            result[rows, :, used] = place((totals * self._units).transpose(2, 0, 1).copy())
        return result


def _timetable(shape: Topology) -> _Timetable:
    cost = np.zeros(len(shape.left), np.int64)
    for splits in reversed(shape.levels):
        cost[splits] = 2 + cost[shape.left[splits]] + cost[shape.left[splits] + 1]
    roots = shape.roots[shape.is_split[shape.roots]]
    starts, arrival = starts_of(cost[roots] - 1), np.zeros(len(cost), np.int64)
    arrival[roots] = starts[:-1]
    for splits in shape.levels:
        left = shape.left[splits]
        arrival[left] = arrival[splits] + 1
        arrival[left + 1] = arrival[left] + cost[left]
    return _Timetable(starts, arrival, cost)


def _repeated_splits(forest: Forest, times: _Timetable) -> tuple[np.ndarray, np.ndarray]:
    """The splits that lie under one of the same feature, and for each the nearest such.

    One feature's splits open and close like brackets during the tours, so two sorts pair them up,
    where climbing from each split would be quadratic in the depth.
    """
    splits = np.flatnonzero(forest.feature >= 0)
    opens = forest.feature[splits].astype(np.int64) * times.starts[-1] + times.arrival[splits]
    closes = np.sort(opens + times.cost[splits] - 2)
    order, places = np.argsort(opens), np.arange(len(splits))
    nesting = places - closes.searchsorted(opens[order])
    # The enclosing bracket is the last to have opened one level further out.
    keys = np.sort(nesting * len(splits) + places)
    inner = keys[keys >= len(splits)]
    outer = keys[keys.searchsorted(inner - len(splits)) - 1]
    return splits[order[inner % len(splits)]], splits[order[outer % len(splits)]]


def _history(forest: Forest, shape: Topology, times: _Timetable) -> _History:
    n_nodes = len(forest.feature)
    repeats, sources = _repeated_splits(forest, times)
    source, earlier, on_right = np.arange(n_nodes), np.full(n_nodes, -1), np.zeros(n_nodes, bool)
    source[repeats], earlier[repeats] = sources, shape.depth[sources]
    on_right[repeats] = times.arrival[repeats] >= times.arrival[shape.left[sources] + 1]
    passing, n_features = np.ones(n_nodes), np.ones(n_nodes, np.int64)
    share = shape.left_share[sources]
    passing[repeats] = np.where(on_right[repeats], 1 - share, share)
    for splits in shape.levels[1:]:
        passing[splits] *= passing[source[splits]]
        n_features[splits] = n_features[shape.parent[splits]] + (earlier[splits] < 0)
    return _History(earlier, on_right, passing, int(n_features[shape.is_split].max(initial=0)))


def _visits(
    shape: Topology,
    times: _Timetable,
    history: _History,
    routes: np.ndarray,
    leaves: np.ndarray,
    outputs: np.ndarray,
) -> np.ndarray:
    starts, arrival, cost = times
    splits = np.flatnonzero(shape.is_split)
    left = shape.left[splits]
    has_left, has_right = shape.is_split[left], shape.is_split[left + 1]
    stops = np.zeros(len(splits), r.VISIT)
    for name in ("feature", "split", "kind"):
        stops[name] = routes[name][splits]
    stops["left_value"], stops["right_value"] = leaves[left], leaves[left + 1]
    stops["depth"], stops["earlier"] = shape.depth[splits], history.earlier[splits]
    stops["table"], stops["output"] = np.arange(len(splits)), outputs[splits]
    stops["flags"] = (
        r.VISIT_LEFT_LEAF * ~has_left
        | r.VISIT_RIGHT_LEAF * ~has_right
        | r.VISIT_RIGHT_OF_EARLIER * history.right_of_earlier[splits]
    )

    first, middle = arrival[splits], arrival[splits] + cost[left]
    owners = np.empty(starts[-1], np.int64)
    for places in (first, middle, middle + cost[left + 1]):  # these coincide beside a leaf
        owners[places] = stops["table"]
    visits = stops.take(owners)
    visits["flags"][first] |= r.VISIT_ARRIVES
    visits["flags"][first[has_left]] |= r.VISIT_TO_LEFT
    visits["flags"][middle[has_right]] |= r.VISIT_TO_RIGHT
    return visits
