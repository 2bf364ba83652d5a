"""How much memory a fit of trees takes, and where its bins must go for it to have enough."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends import UNLIMITED, Backend, gpu_sizes
from gpuboost.backends.gpu_sizes import bytes_of
from gpuboost.backends.structures import Thrift
from gpuboost.boosting.coarse_bins import COPIES
from gpuboost.boosting.harvest import buffer_shapes
from gpuboost.boosting.host_memory import available_bytes
from gpuboost.boosting.layout import drawn_features, growth_shapes, layout_within
from gpuboost.boosting.objectives import LOSSES
from gpuboost.boosting.parameters import (
    Parameters,
    check_count,
    given_parameters,
    metric_list,
    with_defaults,
)
from gpuboost.boosting.task import Task
from gpuboost.data.binning import sample_size
from gpuboost.data.cuts import MOST_BINS
from gpuboost.data.examples import Examples
from gpuboost.data.schema import Schema
from gpuboost.data.table import BLOCK_BYTES, Table

_SORTED_METRICS = ("auc", "aucpr")
_WORDS_TO_SORT = 8  # for each row and output, while such a metric is worked out
_WORDS_TO_RANK = 8
_UNCHECKED_BYTES = 32 << 20  # asking the system would slow the smallest fits


class RowSet(NamedTuple):
    n_rows: int
    n_values: int  # the targets, weights and the like of each row, in 8 bytes each
    to_bin: bool = True  # or else its bins exist already
    n_entries: int | None = None  # that are stored, if it is sparse


class Job(NamedTuple):
    """What decides a fit's memory. The first set is trained on."""

    settings: Parameters
    objective: str
    n_outputs: int
    sets: list[RowSet]
    feature_bins: np.ndarray  # the most that each feature may have
    most_levels: int = 0


def estimate_memory(
    n_rows: int,
    n_features: int,
    *,
    n_classes: int | None = None,
    n_targets: int = 1,
    eval_rows: int = 0,
    weighted: bool = False,
    paged: bool = False,
    **parameters: Any,
) -> int:
    """The most bytes of GPU memory that fitting trees on a dense numeric table holds at once.

    `parameters` are the estimator's. With `paged`, the bins stay in host memory, as they do when
    the card is too small for them. No GPU is needed to ask.
    """
    counts = {"n_rows": n_rows, "n_features": n_features, "n_targets": n_targets}
    for name, count in (
        counts | {"n_classes": n_classes or 1, "eval_rows": eval_rows or 1}
    ).items():
        check_count(name, count)
    settings = with_defaults(given_parameters(Parameters(**parameters)))
    if settings.booster == "gblinear":
        raise ValueError("estimate_memory is for trees, not booster='gblinear'")
    objective, n_outputs = settings.objective, n_targets * np.size(settings.quantile_alpha)
    if n_classes and (n_classes > 2 or str(objective).startswith("multi:")):
        objective, n_outputs = "multi:softprob", n_classes
    elif objective is None or callable(objective):
        objective = "binary:logistic" if n_classes else "reg:squarederror"
    if objective not in LOSSES:
        raise ValueError(f"objective must be one of {list(LOSSES)}, not {objective!r}")
    held = round(n_rows * (settings.validation_fraction or 0))
    n_values = n_targets + weighted + bool(held)  # the rows that are kept are listed
    sets = [RowSet(n_rows - held, n_values), RowSet(eval_rows + held, n_targets)]
    job = _job(settings, objective, n_outputs, sets, Schema(n_features))
    return peak_bytes(job, Thrift.ON_HOST if paged else Thrift.NONE)


def thrift_for_task(backend: Backend, task: Task) -> Thrift:
    """How sparing the fit must be with its bins. It is refused if nothing would be enough."""
    if (free := backend.free_bytes()) == UNLIMITED:
        _check_host_memory(task)
    if free == UNLIMITED or task.settings.booster == "gblinear":
        return Thrift.NONE
    sets, seen = [], set(task.binned)
    for examples in (task.train, *task.evaluations.values()):
        sets.append(_row_set(examples.table, _n_values(examples), examples.table not in seen))
        seen.add(examples.table)
    job = _job(task.settings, task.objective, task.n_outputs, sets, task.schema)
    # Columns may turn out to have few values, so only what is sure to fail is refused.
    fewest = job._replace(feature_bins=np.minimum(job.feature_bins, 2), most_levels=0)
    if peak_bytes(fewest, Thrift.ON_HOST, free) > free:
        raise MemoryError(
            f"This fit needs about {_megabytes(peak_bytes(job, Thrift.ON_HOST, free))} more of GPU "
            f"memory, even with dense bins left on the host, but {backend.device_name()} has "
            f"{_megabytes(free)} free. Use fewer rows, classes or evaluation rows, lower max_depth "
            "or max_bin, spread the rows over GPUs with gpuboost.dask, or pass device='cpu'."
            + (" Dataset(paged=True) leaves its bins on the host." if task.binned else "")
        )
    return _least_thrift(job, free)


def _check_host_memory(task: Task) -> None:
    """Refuse a fit on the CPU if even the arrays that it is sure to fill would not fit."""
    train, n_outputs = task.train.table, task.n_outputs
    scored = [own.table for own in task.evaluations.values()]
    all_rows = train.n_rows + sum(own.n_rows for own in scored)
    needed = 8 * n_outputs * (all_rows + max((own.n_rows for own in scored), default=0))
    needed += 16 * train.n_rows  # gradients
    if task.settings.booster != "gblinear":
        unbinned = {own for own in (train, *scored) if not own.sparse and own not in task.binned}
        needed += 8 * train.n_rows + sum(own.n_rows * own.n_features for own in unbinned)
    if needed > _UNCHECKED_BYTES and needed > (free := available_bytes()):
        raise MemoryError(
            f"This fit needs at least {_megabytes(needed)} of memory for {all_rows:,} rows, "
            f"{train.n_features:,} columns and {n_outputs:,} classes or targets, but only "
            f"{_megabytes(free)} is available. Use fewer, or spread the rows with gpuboost.dask."
        )


def thrift_for_table(backend: Backend, schema: Schema, table: Table, max_bin: int | None) -> Thrift:
    """For a table binned ahead of its fits. It leaves room for one weighted output."""
    if (free := backend.free_bytes()) == UNLIMITED:
        return Thrift.ONE_COPY if table.streamed else Thrift.NONE
    settings = with_defaults({"max_bin": max_bin or MOST_BINS})
    return _least_thrift(_job(settings, "binary:logistic", 1, [_row_set(table, 2)], schema), free)


def peak_bytes(job: Job, thrift: Thrift, free: int = UNLIMITED) -> int:
    """The larger of what binning and growing hold. Histograms adapt to the `free` bytes."""
    train, n_features, n_bins = job.sets[0], len(job.feature_bins), int(job.feature_bins.sum())
    bins = [_bin_bytes(job, own, thrift, place == 0) for place, own in enumerate(job.sets)]
    held = sum(bins) + sum(8 * own.n_rows * own.n_values for own in job.sets) + 8 * n_bins
    if train.n_entries is None:
        upload = min(
            2 * BLOCK_BYTES, 4 * n_features * sum(own.n_rows * own.to_bin for own in job.sets)
        )
    else:  # its stretches are joined at the end
        upload = bins[0] + min(BLOCK_BYTES, 12 * train.n_entries) * train.to_bin
    binning = held + upload
    if train.n_entries is None and train.to_bin:  # cuts are found before there are any bins
        sample = min(max(train.n_rows, 1), sample_size(job.settings.max_bin - 1))
        width = gpu_sizes.columns_sorted_at_once(sample, n_features, free)
        binning = max(binning, gpu_sizes.SORTING_BYTES * sample * width)

    held += sum(8 * job.n_outputs * own.n_rows for own in job.sets)
    left = max(free - held, 0)
    budgets = gpu_sizes.histogram_share(left), gpu_sizes.batch_share(left)
    layout = layout_within(budgets, job.settings, max(train.n_rows, 1), n_bins, job.n_outputs)
    n_trees, capacity, words = layout.n_trees, 2 * layout.max_pairs - 1, -(-job.most_levels // 32)
    held += bytes_of(growth_shapes(layout, train.n_rows, n_bins, words))
    held += bytes_of(gpu_sizes.scratch_shapes(n_trees, capacity, n_trees * layout.batch))
    if thrift is Thrift.NONE and train.n_entries is None:
        drawn = drawn_features(job.settings.colsample_bytree, n_features)
        sizes = n_trees, layout.max_depth, train.n_rows, n_features, drawn, _bin_type(job)
        held += bytes_of(gpu_sizes.sampled_bin_shapes(*sizes))
    budget = gpu_sizes.buffer_share(max(free - held, 0))
    all_trees = job.settings.n_estimators * job.n_outputs
    held += bytes_of(buffer_shapes(budget, all_trees, n_trees, capacity, words))
    if job.settings.cuts_per_tree:
        held += COPIES * _bin_bytes(job, train._replace(to_bin=True), thrift, True)
    return max(binning, held + 8 * _working_words(job, n_trees))


def _working_words(job: Job, n_trees: int) -> int:
    """What the objective keeps, and what scoring the largest evaluation set takes meanwhile."""
    link, for_objective = LOSSES[job.objective].link, 0
    if link == "softmax":
        for_objective = 2
    elif job.objective in ("reg:absoluteerror", "reg:quantileerror"):
        for_objective = n_trees
    elif job.objective.startswith("rank:"):
        for_objective = _WORDS_TO_RANK
    for_scores = 1 + (link != "identity")
    if any(name in _SORTED_METRICS for name in metric_list(job.settings.eval_metric)):
        for_scores += _WORDS_TO_SORT
    scored = max((own.n_rows for own in job.sets[1:]), default=0)
    return for_objective * job.sets[0].n_rows + for_scores * job.n_outputs * scored


def _bin_bytes(job: Job, rows: RowSet, thrift: Thrift, training: bool) -> int:
    if rows.to_bin and rows.n_entries is not None:
        return 4 * rows.n_entries + 8 * rows.n_rows
    if not rows.to_bin or thrift is Thrift.ON_HOST:
        return 0
    dtype = _bin_type(job)
    return bytes_of(
        gpu_sizes.bin_shapes(rows.n_rows, len(job.feature_bins), dtype, training, thrift)
    )


def _bin_type(job: Job) -> np.dtype:
    return np.min_scalar_type(int(job.feature_bins.max()) - 1)


def _least_thrift(job: Job, free: int) -> Thrift:
    # An estimate may fall short, and a pool of memory cannot use all of its gaps.
    enough = (thrift for thrift in Thrift if peak_bytes(job, thrift, free) <= 0.9 * free)
    return next(enough, Thrift.ON_HOST)


def _job(
    settings: Parameters, objective: str, n_outputs: int, sets: list[RowSet], schema: Schema
) -> Job:
    most = MOST_BINS if settings.tree_method == "exact" else settings.max_bin
    values = sets[0].n_rows
    if sets[0].n_entries is not None:
        values = sets[0].n_entries // schema.n_features + 2
    bins = np.full(schema.n_features, min(most, values + 1))
    levels = {j: len(own.levels) + 1 for j, own in schema.encodings.items() if own.levels}
    bins[list(levels)] = np.minimum(list(levels.values()), MOST_BINS)
    return Job(settings, objective, n_outputs, sets, bins, int(bins[list(levels)].max(initial=0)))


def _row_set(table: Table, n_values: int, to_bin: bool = True) -> RowSet:
    n_entries = sum(block.nnz for _, block in table.blocks()) if table.sparse else None
    return RowSet(table.n_rows, n_values, to_bin, n_entries)


def _n_values(examples: Examples) -> int:
    others = examples.weights, examples.row_ids, examples.queries
    return len(examples.targets) + sum(part is not None for part in others)


def _megabytes(count: int) -> str:
    return f"{count / 1e6:,.1f} MB"
