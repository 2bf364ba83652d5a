"""Radix selection over lists of rows that shrink with each digit."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numba import uint64

from gpuboost.backends import Array
from gpuboost.backends.numba.compiling import compiled, kernel
from gpuboost.backends.numba.threads import current_team, parallel
from gpuboost.backends.portable import Number, maximum, minimum
from gpuboost.backends.selection import Selection, bracket, key_of, residual_of, settle_tree
from gpuboost.backends.structures import Growth

_BLOCK = 4096


@parallel
def _count(
    copy: int,
    worker: int,
    selection: Selection,
    shift: int,
    prefixes: Array,
    listed: Array,
    lengths: Array,
    copies: Array,
) -> None:
    """Count a share of the blocks, dropping from their lists the rows that are out of the race."""
    bits, n_groups, n_blocks = selection.digit_bits, selection.n_groups, lengths.shape[1]
    first_pass, known, mask = shift + bits == 64, (-1 << shift) << bits, (1 << bits) - 1
    other_side = prefixes.shape[1]
    for task in range(copy, lengths.size, len(copies)):
        output, block = divmod(task, n_blocks)
        start, first = block * _BLOCK, output * n_groups
        targets = selection.targets[output % len(selection.targets), start:]
        margins, groups = selection.margins[output, start:], selection.groups[output, start:]
        gradients, rows = selection.gradients[output, start:], listed[output, block]
        lows, highs, counts = (
            prefixes[0, first:],
            prefixes[1, first:],
            copies[copy, first << bits :],
        )
        kept = uint64(0)
        for i in range(min(_BLOCK, len(margins)) if first_pass else lengths[output, block]):
            row = uint64(i) if first_pass else uint64(rows[i])
            key, group = key_of(targets[row] - margins[row]), np.int64(groups[row])
            low = (key ^ lows[uint64(group)]) & known == 0
            high = (key ^ highs[uint64(group)]) & known == 0
            weight = gradients[row, 1] * (low | high)
            cell = ((group + other_side * (high > low)) << bits) + ((key >> shift) & mask)
            counts[uint64(cell)] += weight
            rows[kept] = row
            kept += uint64(weight != 0)
        lengths[output, block] = kept


@compiled
def _rank_within(position: float, total: int) -> Number:
    return min(np.int64(minimum(maximum(position, 0.0), total * 1.0)), total - 1)


@kernel
def _choose(
    selection: Selection,
    shift: int,
    counts: Array,
    own_counts: Array,
    prefixes: Array,
    ranks: Array,
    quantiles: Array,
) -> None:
    """Extend each prefix by a digit, and clear `own_counts`. `quantiles` holds fractions first."""
    for group in range(len(quantiles)):
        if shift + selection.digit_bits == 64:
            output, total = group // selection.n_groups, 0
            for count in counts[0, group]:
                total += count
            step = selection.step / selection.trees[output]["h_unit"]
            position, fraction = bracket(total * 1.0, selection.alphas[output], step)
            ranks[0, group] = _rank_within(position, total)
            ranks[1, group] = _rank_within(position + step, total)
            quantiles[group] = fraction if total else 0.0
        if ranks[0, group] < 0:
            continue
        parted = np.int64(prefixes[0, group] != prefixes[1, group])
        for side in range(2):
            tally, rank, digit = counts[side * parted, group], ranks[side, group], 0
            while tally[digit] <= rank:
                rank, digit = rank - tally[digit], digit + 1
            ranks[side, group] = rank
            prefixes[side, group] |= digit << shift
        for side in range(1 + parted):
            tally = own_counts[side, group]
            for digit in range(len(tally)):
                tally[digit] = 0
        if shift == 0:
            low, high = residual_of(prefixes[0, group]), residual_of(prefixes[1, group])
            quantiles[group] = low + quantiles[group] * (high - low)


def select_quantiles(selection: Selection, reduce: Callable[[Array], Array]) -> Array:
    (n_outputs, n_rows), bits = selection.margins.shape, selection.digit_bits
    prefixes, ranks = np.zeros((2, 2, n_outputs * selection.n_groups), np.int64)
    quantiles, cells = np.empty(prefixes.shape[1]), prefixes.size << bits
    lengths = np.empty((n_outputs, -(-n_rows // _BLOCK)), np.int64)
    listed = np.empty((*lengths.shape, _BLOCK), np.uint16)

    def copies_for(rows: int) -> int:  # a thread's own counts must be worth adding up
        return max(1, min(rows // max(cells, _BLOCK), current_team().size))

    n_copies = copies_for(n_outputs * n_rows)
    copies = np.zeros((n_copies, cells), np.int64)
    counts = copies[0].reshape(*prefixes.shape, -1)
    for shift in range(64 - bits, -1, -bits):
        _count(n_copies, selection, shift, prefixes, listed, lengths, copies[:n_copies])
        if n_copies > 1:
            for copy in copies[1:n_copies]:
                copies[0] += copy
                copy.fill(0)
            n_copies = copies_for(int(lengths.sum()))
        _choose(selection, shift, reduce(counts), counts, prefixes, ranks, quantiles)
    return quantiles.reshape(n_outputs, -1)


@kernel
def _settle(
    rules: Array,
    trees: Array,
    nodes: Array,
    routes: Array,
    values: Array,
    wanted: Array,
    monotone: Array,
) -> None:
    for i in range(len(trees)):
        settle_tree(rules[0], trees[i], nodes[i], routes[i], values[i], wanted[i], monotone)


def settle_leaves(growth: Growth, wanted: Array) -> None:
    tables = growth.trees, growth.nodes, growth.routes, growth.values
    _settle(growth.rules, *tables, wanted, growth.monotone)
