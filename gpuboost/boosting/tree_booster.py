"""The tree booster: each round adds one tree to every output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from gpuboost.backends import Backend
from gpuboost.backends.records import RULES
from gpuboost.backends.structures import Growth, Sampling, Thrift, Trees
from gpuboost.boosting.coarse_bins import coarse_copies
from gpuboost.boosting.grower import grow, runnable
from gpuboost.boosting.harvest import Harvest
from gpuboost.boosting.layout import allocate_growth, first_trees, plan_layout
from gpuboost.boosting.objectives import Objective
from gpuboost.boosting.parameters import Parameters
from gpuboost.boosting.rows import Rows
from gpuboost.boosting.starting import start_margins
from gpuboost.cluster import Cluster
from gpuboost.data.binning import BinnedTable, bin_tables
from gpuboost.data.examples import Examples
from gpuboost.data.schema import Schema
from gpuboost.data.table import Table
from gpuboost.model.forest import Forest


class TreeBooster:
    """Keeps the margins of the training rows, `sets[0]`, and of the evaluation sets current.

    It goes on from `earlier` if given. `binned` holds the sets' tables that are binned already.
    """

    def __init__(
        self,
        objective: Objective,
        schema: Schema,
        sets: Sequence[Rows],
        earlier: Forest | None = None,
        binned: Mapping[Table, BinnedTable] | None = None,
    ) -> None:
        train, settings = sets[0], objective.settings
        backend, self._objective, self._sets = train.backend, objective, sets
        examples = [rows.examples for rows in sets]
        ready = bin_sets(
            backend, schema, settings, examples, train.cluster, train.thrift, binned or {}
        )
        training, binner = ready[examples[0].table], ready[examples[0].table].binner
        self._bins = [ready[own.table].bins for own in examples]
        start = earlier or Forest.empty(objective.base_margin(train))
        self.n_rounds = start.n_rounds
        for rows in sets:
            start_margins(rows, start, schema)
        objective.start(train)

        n_bins, n_outputs = int(binner.host.offsets[-1]), objective.n_outputs
        self._layout = plan_layout(backend, settings, train.total_rows, n_bins, n_outputs, train)
        growth = allocate_growth(self._layout, objective, train, training, schema)
        self._harvest = Harvest(
            backend, binner.host, growth, start, settings.n_estimators * n_outputs
        )
        self._rules = growth.rules
        coarse = (
            coarse_copies(binner, train, settings.cuts_per_tree) if settings.cuts_per_tree else []
        )
        self._turns = [(bins, backend.growth_scratch(bins, growth)) for bins in coarse]
        self._turns = self._turns or [(training.bins, growth.scratch)]
        self._batches = []
        for first in range(0, n_outputs, self._layout.n_trees):
            own = first_trees(growth, n_outputs - first)
            outputs = slice(first, first + len(own.trees))
            self._batches.append((outputs, own, runnable(backend, own)))
        # Only trees that all grow together keep their gradients and units from round to round.
        self._uses_formula = objective.has_formula and len(self._batches) == 1
        self._looks_ahead = self._uses_formula and objective.is_elementwise
        self._has_gradients = False

    def add_round(self) -> None:
        objective, train = self._objective, self._sets[0]
        objective.start_round(train, self.n_rounds)
        turn, scratch = self._turns[self.n_rounds % len(self._turns)]
        for outputs, growth, trees in self._batches:
            if not self._has_gradients:
                self._make_gradients(self.n_rounds, outputs, growth, None)
            n_nodes = grow(train, turn, self._layout, growth._replace(scratch=scratch))
            objective.refit_leaves(train, outputs, self._bins[0], growth, n_nodes)
            if train.intercept is not None and not self.n_rounds:
                self._take_in_intercept(outputs, growth)
            self._keep(growth, n_nodes)
            for rows, bins in zip(self._sets, self._bins, strict=True):
                if rows is train and self._looks_ahead:  # one pass over the rows then serves both
                    self._make_gradients(self.n_rounds + 1, outputs, growth, trees)
                    self._has_gradients = True
                else:
                    train.backend.add_trees(bins, trees, rows.margins[outputs])
        self.n_rounds += 1

    def _take_in_intercept(self, outputs: slice, growth: Growth) -> None:
        """Move it from the margins to the first trees' leaves, since offsets replace the base."""
        train = self._sets[0]
        assert train.intercept is not None
        growth.values[...] += train.backend.to_device(train.intercept[outputs, None])
        train.margins[outputs] = train.backend.to_device(train.examples.base_margin[outputs])

    def _make_gradients(
        self, number: int, outputs: slice, growth: Growth, finished: Trees | None
    ) -> None:
        """Those of round `number`, once any `finished` trees are added to the training margins."""
        objective, train = self._objective, self._sets[0]
        held_out = None if train.held_out is None else train.held_out[outputs]
        sampling = Sampling(number * objective.n_outputs + outputs.start, train.row_ids, held_out)
        rounding = growth, sampling, train.cluster.sum
        if self._uses_formula:
            derivatives = objective.derivatives(train, outputs)
            train.backend.update_gradients(self._bins[0], finished, derivatives, *rounding)
        else:
            objective.fill(train, outputs, growth.gradients.view(np.float64))
            train.backend.quantise_gradients(*rounding)

    def _keep(self, growth: Growth, n_nodes: int) -> None:
        self._harvest.add(growth, n_nodes)

    def set_learning_rate(self, rate: float) -> None:
        backend = self._sets[0].backend
        rules = backend.read_records(self._rules, RULES).copy()
        rules["learning_rate"] = rate
        self._rules[...] = backend.to_device(rules)

    def mark_best(self) -> None:
        """Note that `model` may later be asked for the rounds so far."""

    def model(self, n_rounds: int) -> Forest:
        return self._harvest.forest().rounds(0, n_rounds)


def bin_sets(
    backend: Backend,
    schema: Schema,
    settings: Parameters,
    sets: Sequence[Examples],
    cluster: Cluster,
    thrift: Thrift,
    binned: Mapping[Table, BinnedTable],
) -> dict[Table, BinnedTable]:
    """Every set's table in the bins of the first. Those of `binned` are used where they can be."""
    train, tables = sets[0], list(dict.fromkeys(own.table for own in sets))
    if train.table not in binned:
        max_bin = None if settings.tree_method == "exact" else settings.max_bin
        found = bin_tables(
            backend, schema, tables, max_bin, train.weights, train.row_ids, cluster, thrift
        )
        return dict(zip(tables, found, strict=True))
    binner = binned[train.table].binner
    ready = {table: own for table, own in binned.items() if own.binner is binner}
    return {own: ready.get(own) or BinnedTable(binner, binner.table(own)) for own in tables}
