"""`n_estimators="auto"`: turning a task into one whose settings suit its data.

See docs/defaults.md.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpuboost.automatic.choosing import choose
from gpuboost.automatic.statistics import starting_rows
from gpuboost.automatic.substitution import may_substitute, substitute
from gpuboost.backends import Backend
from gpuboost.boosting.memory import thrift_for_task
from gpuboost.boosting.starting import typical_error
from gpuboost.boosting.stopping import stopping_rule
from gpuboost.boosting.task import Task, check_task
from gpuboost.boosting.tree_booster import bin_sets
from gpuboost.data.folds import with_weight

_SLOPE_SHARE = 0.5  # of the first errors, which the trees will shrink
_LEAST_PATIENCE = 50
_ROOM_FOR_STOPPING = 2  # how many times the chosen rounds an evaluation set may ask for


def settle(backend: Backend, task: Task, started: float) -> Task:
    """The task as it is to be trained. `max_time` counts from `started`."""
    if not chooses(task) or (stopping_rule(task.settings) and not task.evaluations):
        return _with_updater(task)  # the loop refuses a rule that has nothing to watch
    earlier = task.earlier
    if earlier and not earlier.unfinished:
        inherited = earlier.params.keys() - task.given - {"n_estimators"}
        return _with(task, {name: earlier.params[name] for name in inherited})
    stops = _stops(task) or bool(earlier and earlier.best)  # a checkpoint goes on as it began
    task = _checked(task)
    # A checkpoint cannot give the margins that rows had on stand-ins, so such a fit starts again.
    if earlier and substitute(backend, task) is task:
        values = dict(earlier.params)
    else:
        task = _binned(backend, _with_slope(backend, replace(task, earlier=None)))
        values, most_levels = choose(backend, task, started)
        task = substitute(backend, task, most_levels)
        if stops:
            values["n_estimators"] = _ROOM_FOR_STOPPING * values["n_estimators"] + _LEAST_PATIENCE
    if stops and not stopping_rule(task.settings):
        values["early_stopping_rounds"] = max(_LEAST_PATIENCE, values["n_estimators"] // 16)
    return _with(task, values)


def settle_folds(backend: Backend, tasks: Sequence[Task], started: float) -> Sequence[Task]:
    """For folds that train in step, all with what is chosen on the first one's training rows."""
    if not chooses(tasks[0]):
        return list(map(_with_updater, tasks))
    tasks = list(map(_checked, tasks))
    slope = {"huber_slope": _with_slope(backend, tasks[0]).settings.huber_slope}
    tasks = [_with(task, slope) for task in tasks]
    tasks[0] = _binned(backend, tasks[0])
    values, most_levels = choose(backend, tasks[0], started)
    return [substitute(backend, _with(task, values), most_levels) for task in tasks]


def chooses(task: Task) -> bool:
    """Trials need independent trees and a known loss. Other fits keep XGBoost's defaults."""
    settings = task.settings
    return task.automatic and settings.booster == "gbtree" and not callable(settings.objective)


def _checked(task: Task) -> Task:
    """The task without its rows of no weight. Faults are raised now, and not after the trials."""
    check_task(task)
    return replace(task, train=with_weight(task.train, task.cluster))


def _with_updater(task: Task) -> Task:
    """XGBoost's coordinate descent can take thousands of rounds on columns that are not centred."""
    unset = task.automatic and task.settings.booster == "gblinear" and "updater" not in task.given
    return _with(task, {"updater": "centred"}) if unset else task


def _with_slope(backend: Backend, task: Task) -> Task:
    """The pseudo-Huber loss bends at `huber_slope`, which is in the target's unit."""
    if task.objective != "reg:pseudohubererror" or "huber_slope" in task.given:
        return task
    error = typical_error(task.make_objective(), starting_rows(backend, task))
    return _with(task, {"huber_slope": _SLOPE_SHARE * error})


def _binned(backend: Backend, task: Task) -> Task:
    """With bins that the trials and the fit share. What cannot fit is refused before a trial."""
    thrift = thrift_for_task(backend, task)
    if may_substitute(task):
        return task
    sets = [task.train, *task.evaluations.values()]
    binned = bin_sets(backend, task.schema, task.settings, sets, task.cluster, thrift, task.binned)
    return replace(task, binned=binned)


def _stops(task: Task) -> bool:
    """An `eval_set` is only watched, unless the user asks for more. It may well be the test set."""
    unasked = task.validates and "early_stopping_rounds" not in task.given
    return unasked or stopping_rule(task.settings) is not None


def _with(task: Task, values: dict[str, Any]) -> Task:
    settings = copy.copy(task.settings)
    vars(settings).update(values)
    return replace(task, settings=settings)
