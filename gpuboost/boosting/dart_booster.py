"""DART: each round grows its trees with some earlier ones left out, and then reweighs both.

Weights are folded into the leaves as they change, and margins are summed afresh after a drop.
They then depend on the forest alone, so a continued fit equals an unbroken one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.backends import Array, to_host
from gpuboost.backends.hashing import mix, uniform
from gpuboost.backends.records import ROUTE, SET_SPLIT, TREE
from gpuboost.backends.structures import Bins, Growth, Trees
from gpuboost.boosting.objectives import Objective
from gpuboost.boosting.parameters import Parameters
from gpuboost.boosting.rows import Rows
from gpuboost.boosting.tree_booster import TreeBooster
from gpuboost.data.schema import Schema
from gpuboost.model.forest import Forest, starts_of
from gpuboost.model.prediction import Predictor

_DROP_STREAM = np.array([2**63], np.uint64)  # beyond any tree's number, so no draws are shared


def choose_dropped(settings: Parameters, number: int, weights: np.ndarray) -> np.ndarray:
    """Which of the trees with these weights round `number` leaves out."""
    key = mix(mix(int(settings.random_state) % 2**64, _DROP_STREAM), np.array([number]))
    draws = uniform(key, np.arange(len(weights) + 2))
    if not len(weights) or draws[0] < settings.skip_drop:
        return np.zeros(len(weights), bool)
    shares = weights if settings.sample_type == "weighted" else np.ones(len(weights))
    running = np.cumsum(shares)
    dropped = draws[2:] * running[-1] < settings.rate_drop * len(weights) * shares
    if settings.one_drop and not dropped.any():
        dropped[running[:-1].searchsorted(draws[1] * running[-1], side="right")] = True
    return dropped


def reweighing(settings: Parameters, n_dropped: int, n_new: int) -> tuple[float, float]:
    """The factor for the dropped trees, and the weight of the new ones."""
    rate = settings.learning_rate / n_new
    if not n_dropped:
        return 1.0, 1.0
    if settings.normalize_type == "forest":
        return 1 / (1 + rate), 1 / (1 + rate)
    return n_dropped / (n_dropped + rate), 1 / (n_dropped + rate)


class DartBooster(TreeBooster):
    def __init__(
        self,
        objective: Objective,
        schema: Schema,
        sets: Sequence[Rows],
        earlier: Forest | None = None,
        binned: Any = None,
    ) -> None:
        super().__init__(objective, schema, sets, earlier, binned)
        self._looks_ahead = False  # the next round's margins depend on what it drops
        backend, start = sets[0].backend, self._harvest.forest()
        self._starts = [
            backend.to_device(start.base_margin[:, None] if given is None else given)
            for given in (rows.examples.base_margin for rows in sets)
        ]
        self._values, self._sizes = start.value, np.diff(start.tree_starts)
        self._best_values = self._values
        # An earlier forest's thresholds need not be among this table's edges, so it has own bins.
        self._earlier: tuple[Trees, list[Bins]] | None = None
        if start.n_trees:
            predictor = Predictor(backend, start, schema)
            tables = [predictor.binner.table(rows.examples.table) for rows in sets]
            self._earlier = predictor.trees, tables
        self._n_earlier_trees, self._n_earlier_nodes = start.n_trees, len(start.value)
        self._routes, self._words = np.zeros(0, ROUTE), np.zeros(0, np.uint32)
        self._stale = False  # whether the training margins lag behind a reweighing
        self._weights = np.zeros(0)
        for number in range(start.n_rounds):  # weights follow from the draws, not from the data
            self._reweigh(self._dropped(number))

    def add_round(self) -> None:
        dropped = self._dropped(self.n_rounds)
        if dropped.any() or self._stale:
            self._sum_margins([0], np.where(np.repeat(dropped, self._sizes), 0.0, self._values))
        super().add_round()
        self._stale = bool(dropped.any())
        factors = self._reweigh(dropped)
        if self._stale:
            self._values = self._values * np.repeat(factors, self._sizes)
            self._sum_margins(range(1, len(self._sets)), self._values)

    def mark_best(self) -> None:
        self._best_values = self._values

    def model(self, n_rounds: int) -> Forest:
        values = self._values if n_rounds == self.n_rounds else self._best_values
        return replace(super().model(n_rounds), value=values + 0.0)

    def _dropped(self, number: int) -> np.ndarray:
        dropped = choose_dropped(self._objective.settings, number, self._weights)
        if self._sets[0].examples.base_margin is not None:  # the first trees hold any intercept
            dropped[: self._objective.n_outputs] = False
        return dropped

    def _reweigh(self, dropped: np.ndarray) -> np.ndarray:
        """Enter a round's new trees, and return what it multiplies each tree by."""
        n_new = self._objective.n_outputs
        factor, weight = reweighing(self._objective.settings, int(dropped.sum()), n_new)
        factors = np.append(np.where(dropped, factor, 1.0), np.full(n_new, weight))
        self._weights = np.append(self._weights, np.ones(n_new)) * factors
        return factors

    def _keep(self, growth: Growth, n_nodes: int) -> None:
        super()._keep(growth, n_nodes)
        backend, (n_trees, capacity) = self._sets[0].backend, growth.values.shape
        sizes = 2 * backend.read_records(growth.trees, TREE)["n_pairs"] - 1
        real = np.arange(n_nodes) < sizes[:, None]
        routes = backend.read_records(growth.routes[:, :n_nodes].copy(), ROUTE)[real]
        if (is_set := routes["kind"] == SET_SPLIT).any():
            width = len(growth.sets) // (self._layout.n_trees * capacity)
            sets = growth.sets.reshape(-1, capacity, width)[:n_trees, :n_nodes]
            routes["split"][is_set] = len(self._words) + width * np.arange(is_set.sum())
            self._words = np.append(self._words, to_host(sets)[real][is_set])
        self._routes = np.concatenate([self._routes, routes])
        self._values = np.append(self._values, to_host(growth.values[:, :n_nodes])[real])
        self._sizes = np.append(self._sizes, sizes)

    def _sum_margins(self, places: Sequence[int], values: np.ndarray) -> None:
        """Set these sets' margins to what the forest gives with these values at its nodes."""
        if not places:
            return
        backend = self._sets[0].backend
        on_device: Array = backend.to_device(values)
        parts = []
        if self._earlier:
            trees, tables = self._earlier
            parts.append((trees._replace(values=on_device[: self._n_earlier_nodes]), tables))
        if len(self._routes):
            trees = Trees(
                backend.to_device(starts_of(self._sizes[self._n_earlier_trees :])[:-1]),
                backend.to_device(self._routes),
                on_device[self._n_earlier_nodes :],
                backend.to_device(self._words) if len(self._words) else None,
            )
            parts.append((trees, self._bins))
        for place in places:
            margins = self._sets[place].margins
            margins[...] = self._starts[place]
            for trees, tables in parts:
                backend.add_trees(tables[place], trees, margins)
