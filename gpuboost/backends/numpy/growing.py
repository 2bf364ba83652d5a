"""The two steps that a tree takes in turn: find splits, then make them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpuboost.backends import bookkeeping
from gpuboost.backends.numpy.binning import bins_at
from gpuboost.backends.numpy.histograms import add_absent_entries, build_histogram, rows_of
from gpuboost.backends.numpy.prediction import goes_right
from gpuboost.backends.numpy.scanning import scan_node
from gpuboost.backends.structures import Bins, Growth, SparseBins, TreeBuffer


def _built_nodes(job: Any) -> Iterator[tuple[int, int]]:
    yield job["small"], job["small_slot"]
    if job["large"] >= 0 and not job["subtract"]:
        yield job["large"], job["large_slot"]


def find_splits(
    bins: Bins, growth: Growth, skip: int, count: int, merge: Callable[[], None] | None
) -> None:
    """Search `count` of each tree's newest pairs, after the first `skip`; fewer may exist.

    `merge` is called between building and scanning, when `jobs` starts with this batch.
    """
    rules, jobs = growth.rules[0], growth.jobs[: len(growth.trees) * count]
    for number, job in enumerate(jobs):
        index, place = divmod(number, count)
        tree = growth.trees[index]
        pair = tree["first_pair"] + skip + place
        bookkeeping.plan_job(rules, tree, growth.nodes[index], job, index, pair, place)
    jobs = jobs[jobs["small"] >= 0]
    for job in jobs:
        for node, slot in _built_nodes(job):
            build_histogram(bins, growth, job["tree"], growth.nodes[job["tree"], node], slot)
    if merge is not None:
        merge()
    for job in jobs:
        index, nodes = job["tree"], growth.nodes[job["tree"]]
        if isinstance(bins, SparseBins):
            for node, slot in _built_nodes(job):
                add_absent_entries(bins, nodes[node], growth.histograms[slot])
        if job["subtract"]:
            growth.histograms[job["large_slot"]] -= growth.histograms[job["small_slot"]]
        for node, slot in (job["small"], job["small_slot"]), (job["large"], job["large_slot"]):
            if node >= 0 and bookkeeping.may_split(rules, growth.trees[index], nodes[node]):
                scan_node(growth, bins.offsets, index, node, slot)


def make_splits(bins: Bins, growth: Growth, partition: bool) -> None:
    """Create the next pairs. With `partition`, move the rows of those that may split further.

    The order of a node's rows is not specified.
    """
    rules = growth.rules[0]
    for index, tree in enumerate(growth.trees):
        nodes, routes = growth.nodes[index], growth.routes[index]
        bookkeeping.split_nodes(rules, tree, nodes, routes, growth.values[index], growth.monotone)
        for pair in range(tree["first_pair"], tree["n_pairs"]):
            if partition and bookkeeping.pair_may_split(rules, tree, nodes, pair):
                parent = nodes[2 * pair]["parent"]
                _partition(bins, growth, index, nodes[parent], routes[parent])


def _partition(bins: Bins, growth: Growth, tree: int, node: Any, route: Any) -> None:
    rows = rows_of(growth, tree, node)
    found = bins_at(bins, rows, route["feature"])
    right = goes_right(found, route["split"], route["kind"], growth.sets)
    node["rows_right"] = np.count_nonzero(right)
    node["rows_left"] = len(rows) - node["rows_right"]
    moved = growth.rows[tree, (node["depth"] + 1) % 2, node["start"] : node["stop"]]
    moved[:] = np.concatenate([rows.compress(~right), rows.compress(right)])


def keep_trees(growth: Growth, n_nodes: int, buffer: TreeBuffer, first: int) -> None:
    """Copy the trees, none of which has more than `n_nodes`, to the buffer from `first` on."""
    n_trees, capacity = growth.values.shape
    places, nodes = np.s_[first : first + n_trees, :n_nodes], growth.nodes[:, :n_nodes]
    buffer.trees[places[0]] = growth.trees
    buffer.routes[places] = growth.routes[:, :n_nodes]
    buffer.values[places] = growth.values[:, :n_nodes]
    buffer.gains[places], buffer.hessians[places] = nodes["gain"], nodes["h"]
    if words := buffer.sets.shape[2]:
        buffer.sets[places] = growth.sets.reshape(-1, capacity, words)[:n_trees, :n_nodes]
