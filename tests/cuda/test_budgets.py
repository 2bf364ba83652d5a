"""What a round asks of the host, the bus and shared memory, as the emulator counts it."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy import sparse

import gpuboost as gb
from gpuboost.backends.records import NODE, ROUTE, TREE
from gpuboost.boosting.objectives import LOSSES
from tests.boosting.harness import assert_same_forest
from tests.cuda.emulator import counters

pytestmark = pytest.mark.usefixtures("emulated")

ROWS, CLASSES = 160, 3
# Each policy's parameters, its steps, and the most nodes that its trees can have.
POLICIES = {
    "depthwise": ({"max_depth": 3}, 3, 15),
    "lossguide": ({"grow_policy": "lossguide", "max_leaves": 5, "max_depth": 0}, 4, 9),
}
LAUNCHES_A_STEP = 6
LAUNCHES_A_ROUND = 5  # gradients, four to start a tree, margins; less the last step's partition
COPIES_A_ROUND = 5  # CuPy clears the exponents' counts, and sets the tree aside in four parts
# Further launches and CuPy operations, by the start of the objective's name.
EXTRAS = {"multi": (1, 0), "rank": (5, 0), "reg:absolute": (18, 2), "reg:quantile": (18, 2)}


class Cost(NamedTuple):
    launches: int
    array_operations: int
    synchronisations: int
    bytes_to_host: int
    bytes_to_device: int


def tree_bytes(n_nodes):
    return TREE.itemsize + n_nodes * (NODE.itemsize + ROUTE.itemsize + 8)


def examples(objective, n_rows=ROWS, n_classes=CLASSES):
    """The estimator that suits the objective, and the arguments of its `fit`."""
    X = np.random.default_rng(0).normal(size=(n_rows, 3))
    y = 1 / (1 + np.exp(X[:, 0] * X[:, 1] + X[:, 2]))
    grades = y.argsort().argsort() * n_classes // n_rows
    if objective.startswith("rank"):
        return gb.GPUBoostRanker, {"X": X, "y": grades, "qid": np.arange(n_rows) % 8}
    if objective.startswith("multi"):
        return gb.GPUBoostClassifier, {"X": X, "y": grades}
    return gb.GPUBoostRegressor, {"X": X, "y": y}


def counted(kind, arguments, **parameters):
    if parameters.get("objective") == "reg:quantileerror":
        parameters["quantile_alpha"] = 0.3
    counters.reset()
    kind(**parameters).fit(**arguments)
    return counters


def second_round(kind, arguments, **parameters):
    def totals(rounds):
        seen = counted(kind, arguments, n_estimators=rounds, **parameters)
        queued = seen.launches.total(), seen.array_operations.total()
        return *queued, seen.synchronisations, seen.bytes_to_host, seen.bytes_to_device

    return Cost(*np.subtract(totals(2), totals(1)).tolist())


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("objective", LOSSES)
def test_a_round_is_queued_whole_and_only_its_trees_come_back(objective, policy):
    parameters, steps, n_nodes = POLICIES[policy]
    launches, operations = next((v for k, v in EXTRAS.items() if objective.startswith(k)), (0, 0))
    n_trees = CLASSES if objective.startswith("multi") else 1
    assert second_round(*examples(objective), objective=objective, **parameters) == Cost(
        launches=LAUNCHES_A_ROUND + steps * LAUNCHES_A_STEP + launches,
        array_operations=COPIES_A_ROUND + operations,
        synchronisations=0,
        bytes_to_host=n_trees * tree_bytes(n_nodes),
        bytes_to_device=0,
    )


@pytest.mark.parametrize(
    "parameters",
    [
        {"subsample": 0.7, "colsample_bynode": 0.7},
        {"monotone_constraints": {0: 1}, "interaction_constraints": [[0, 1], [2]]},
        {"max_bin": 300},
        {"max_depth": 12},
    ],
    ids=str,
)
def test_parameters_add_no_launch_and_no_wait(parameters):
    parameters = {"max_depth": 2} | parameters
    cost = second_round(*examples("reg:squarederror", 400), **parameters)
    assert cost.launches == LAUNCHES_A_ROUND + parameters["max_depth"] * LAUNCHES_A_STEP
    assert cost.synchronisations == cost.bytes_to_device == 0


def test_many_classes_share_their_launches():
    cost = second_round(*examples("multi:softprob", n_classes=20), max_depth=2)
    assert cost.launches == LAUNCHES_A_ROUND + 2 * LAUNCHES_A_STEP + 1


def test_sparse_rows_take_one_more_launch_a_step():
    kind, arguments = examples("reg:squarederror")
    cost = second_round(kind, arguments | {"X": sparse.csr_array(arguments["X"])}, max_depth=2)
    assert cost.launches == LAUNCHES_A_ROUND + 2 * (LAUNCHES_A_STEP + 1)
    assert cost.synchronisations == 0


def test_a_tree_of_unbounded_depth_is_watched_only_past_twelve_levels():
    X = np.arange(17.0)[:, None]  # each level takes off one row
    cost = second_round(
        gb.GPUBoostRegressor, {"X": X, "y": 4 ** X[:, 0]}, max_depth=0, reg_lambda=0
    )
    levels = (cost.launches - LAUNCHES_A_ROUND + 1) // LAUNCHES_A_STEP
    assert levels > 12 and cost.synchronisations == levels - 11


def test_leaves_are_watched_once_in_64():
    parameters = {"grow_policy": "lossguide", "max_leaves": 70, "max_depth": 0, "reg_lambda": 0}
    cost = second_round(*examples("reg:squarederror"), **parameters)
    assert cost.launches == LAUNCHES_A_ROUND + 69 * LAUNCHES_A_STEP
    assert cost.synchronisations == 1


def test_an_evaluation_set_costs_one_wait_and_five_numbers():
    kind, arguments = examples("binary:logistic")
    watched = arguments | {"eval_set": [(arguments["X"], arguments["y"])]}
    cost = second_round(kind, watched, objective="binary:logistic", max_depth=1)
    assert (cost.synchronisations, cost.bytes_to_host) == (1, tree_bytes(3) + 5 * 8)


def test_dart_reads_each_tree_once_more():
    cost = second_round(*examples("reg:squarederror"), booster="dart", max_depth=1)
    assert cost.synchronisations == 3 and cost.bytes_to_host < 2 * tree_bytes(3)


@pytest.fixture
def bytes_a_row(monkeypatch):
    """How many more bytes come to the host for each further row, past the sample for the cuts."""
    monkeypatch.setattr("gpuboost.data.binning._LEAST_SAMPLE", 1)

    def measure(objective, place, /, **parameters):
        def downloaded(n_rows):
            kind, arguments = examples(objective, n_rows)
            arguments["sample_weight"] = np.full(n_rows, 2.0)
            arguments = {name: place(array) for name, array in arguments.items()}
            arguments["eval_set"] = [(arguments["X"], arguments["y"])]
            if "qid" in arguments:
                arguments["eval_qid"] = [arguments["qid"]]
            small = {"objective": objective, "n_estimators": 1, "max_depth": 1, "max_bin": 4}
            return counted(kind, arguments, **small | parameters).bytes_to_host

        return (downloaded(512) - downloaded(256)) / 256

    return measure


@pytest.mark.parametrize("objective", LOSSES)
def test_no_row_comes_to_the_host(cupy, bytes_a_row, objective):
    assert bytes_a_row(objective, cupy.asarray) == bytes_a_row(objective, np.asarray) == 0


@pytest.mark.parametrize(
    "parameters",
    [{"class_weight": "balanced"}, {"booster": "dart"}, {"eval_metric": "auc"}],
    ids=str,
)
def test_no_row_comes_to_the_host_for_these_parameters(cupy, bytes_a_row, parameters):
    assert bytes_a_row("multi:softprob", cupy.asarray, **parameters) == 0


def test_a_function_of_the_users_gets_rows_where_they_gave_them(cupy, bytes_a_row):
    def squared_error(target, margin):
        return margin - target, margin * 0 + 1

    assert bytes_a_row("reg:squarederror", cupy.asarray, objective=squared_error) == 0
    assert bytes_a_row("reg:squarederror", np.asarray, objective=squared_error) == 8


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("objective", LOSSES)
def test_histograms_take_two_atomics_a_cell_and_meet_in_no_bank(objective, policy):
    parameters, steps, _ = POLICIES[policy]
    seen = counted(*examples(objective), objective=objective, n_estimators=1, **parameters)
    n_rows = ROWS * (CLASSES if objective.startswith("multi") else 1)
    rows_added = seen.shared_atomics["build_histograms"] / (2 * 32)
    assert n_rows / 2 < rows_added <= n_rows * (1 + (steps - 1) / 2)  # only the smaller children
    assert seen.bank_conflicts["build_histograms"] == 0
    assert seen.shared_atomics["count_exponents"] == 2 * n_rows
    assert set(+seen.shared_atomics) <= {
        *("build_histograms", "count_exponents", "count_digits", "settle_leaves")
    }


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_columns_that_are_counted_whole_stay_on_the_gpu(cupy, monkeypatch, dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    values = np.array([[np.nan, 0], [-0.0, 1], [0, 2], [tiny, 1], [-3, 0], [np.inf, 2]], dtype)
    model = gb.GPUBoostRegressor(n_estimators=1, max_depth=3, categorical_features=[1])
    downloaded = []
    for copies in (40, 80):
        X, y = np.tile(values, (copies, 1)), np.tile(np.arange(6.0) ** 2, copies)
        counters.reset()
        forest = model.fit(cupy.asarray(X), y).forest_
        downloaded.append(counters.bytes_to_host)
        assert_same_forest(forest, model.fit(X, y).forest_)
    assert downloaded[0] == downloaded[1]
