"""What a round asks of the host, the bus and shared memory, as the emulator counts it."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy import sparse

import gpuboost as gb
from gpuboost.backends.records import ROUTE, TREE
from gpuboost.boosting.objectives import LOSSES
from tests.boosting.harness import assert_same_forest
from tests.cuda.emulator import counters

pytestmark = pytest.mark.usefixtures("emulated")

ROWS, CLASSES = 160, 3
# Each policy's parameters, its steps, and the most nodes that its trees can have.
LIMITED_STEPS = "count:poisson", "reg:gamma", "reg:logistic"  # max_delta_step needs the full scan
POLICIES = {
    "depthwise": ({"max_depth": 3}, 3, 15),
    "lossguide": ({"grow_policy": "lossguide", "max_leaves": 5, "max_depth": 0}, 4, 9),
}
LAUNCHES_A_STEP = 4  # in a table so small that one block takes each node
LAUNCHES_A_ROUND = 3  # roots, the copy, and two for margins and gradients; less the last partition
# Further launches and CuPy operations, by the start of the objective's name.
EXTRAS = {"multi": (2, 0), "rank": (7, 0), "reg:absolute": (18, 2), "reg:quantile": (18, 2)}


class Cost(NamedTuple):
    launches: int
    array_operations: int
    synchronisations: int
    bytes_to_host: int
    bytes_to_device: int


def tree_bytes(n_nodes):
    return TREE.itemsize + n_nodes * (ROUTE.itemsize + 3 * 8)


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
    launches += steps * (objective in LIMITED_STEPS)
    assert second_round(*examples(objective), objective=objective, **parameters) == Cost(
        launches=LAUNCHES_A_ROUND + steps * LAUNCHES_A_STEP + launches,
        array_operations=operations,
        synchronisations=0,
        bytes_to_host=n_trees * tree_bytes(n_nodes),
        bytes_to_device=0,
    )


@pytest.mark.parametrize(
    ("n_rows", "parameters", "a_step", "a_round"),
    [
        (400, {"subsample": 0.7, "colsample_bynode": 0.7}, 0, 0),
        (400, {"max_depth": 12}, 0, 0),
        (400, {"colsample_bytree": 0.7}, 0, 1),
        (5000, {}, 1, 0),
        (400, {"monotone_constraints": {0: 1}, "interaction_constraints": [[0, 1], [2]]}, 1, 0),
        (400, {"max_bin": 300}, 1, 0),
    ],
    ids=str,
)
def test_parameters_add_few_launches_and_no_wait(n_rows, parameters, a_step, a_round):
    parameters = {"max_depth": 2} | parameters
    cost = second_round(*examples("reg:squarederror", n_rows), **parameters)
    steps = parameters["max_depth"] * (LAUNCHES_A_STEP + a_step)
    assert cost.launches == LAUNCHES_A_ROUND + a_round + steps
    assert cost.synchronisations == cost.bytes_to_device == 0


def test_many_classes_share_their_launches():
    cost = second_round(*examples("multi:softprob", n_classes=20), max_depth=2)
    assert cost.launches == LAUNCHES_A_ROUND + 2 * LAUNCHES_A_STEP + 2


def test_sparse_rows_take_two_more_launches_a_step():
    kind, arguments = examples("reg:squarederror")
    cost = second_round(kind, arguments | {"X": sparse.csr_array(arguments["X"])}, max_depth=2)
    assert cost.launches == LAUNCHES_A_ROUND + 2 * (LAUNCHES_A_STEP + 2)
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
    kernel = "build_histograms" if objective in LIMITED_STEPS else "search_owned_nodes"
    rows_added = seen.shared_atomics[kernel] / (2 * 32)
    assert n_rows / 2 < rows_added <= n_rows * (1 + (steps - 1) / 2)  # only the smaller children
    assert seen.bank_conflicts[kernel] == 0
    assert set(+seen.shared_atomics) <= {
        *(kernel, "update_gradients", "count_exponents"),
        *("count_digits", "settle_leaves"),
    }


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_columns_that_are_counted_whole_stay_on_the_gpu(cupy, dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    values = np.array([[np.nan, 0], [-0.0, 1], [0, 2], [tiny, 1], [-3, 0], [np.inf, 2]], dtype)
    model = gb.GPUBoostRegressor(n_estimators=1, max_depth=3, categorical_features=[1])
    downloaded = []
    for copies in (50, 100):
        X, y = np.tile(values, (copies, 1)), np.tile(np.arange(6.0) ** 2, copies)
        counters.reset()
        forest = model.fit(cupy.asarray(X), y).forest_
        downloaded.append(counters.bytes_to_host)
        assert_same_forest(forest, model.fit(X, y).forest_)
    assert downloaded[0] == downloaded[1]


def test_only_the_cuts_of_a_device_table_come_down(cupy):
    X = np.random.default_rng(0).normal(size=(3000, 6)).astype(np.float32)
    seen = counted(gb.GPUBoostRegressor, {"X": cupy.asarray(X), "y": X[:, 0]}, n_estimators=0)
    assert seen.bytes_to_host < 6 * (2 * 256 * 4 + 100)


@pytest.mark.parametrize("parameters", [{"validation_fraction": 0.1}, {"max_time": 1e-9}], ids=str)
@pytest.mark.parametrize("on_device", [False, True])
def test_held_out_rows_are_chosen_on_the_gpu_and_binned_once(
    cupy, monkeypatch, parameters, on_device
):
    monkeypatch.setattr("gpuboost.data.binning._LEAST_SAMPLE", 1)
    monkeypatch.setattr("gpuboost.estimators.arguments._ROWS_WORTH_SENDING", 1)
    monkeypatch.setattr("gpuboost.automatic.trials.MOST_ROWS", 1000)
    rounds = 1 if "validation_fraction" in parameters else "auto"

    def moved(n_rows):
        kind, arguments = examples("multi:softprob", n_rows, n_classes=2)
        if on_device:
            arguments = {name: cupy.asarray(array) for name, array in arguments.items()}
        small = {"n_estimators": rounds, "max_depth": 1, "max_bin": 4, "cuts_per_tree": 0}
        seen = counted(kind, arguments, **small, **parameters)
        return seen.bytes_to_host, seen.bytes_to_device

    down, up = np.subtract(moved(32_000), moved(16_000)) / 16_000
    assert down < 0.5 and up < (0 if on_device else 3 * 8 + 8) + 0.5


def test_trials_grow_their_folds_together(monkeypatch):
    monkeypatch.setattr("gpuboost.automatic.choosing._TRIAL_ROUNDS", 5)
    monkeypatch.setattr("gpuboost.automatic.choosing._MOST_ROUNDS", 1)
    given = {"learning_rate": 0.1, "max_depth": 2, "colsample_bynode": 1, "cuts_per_tree": 0}
    seen = counted(*examples("reg:squarederror", 426), **given)  # one trial of five folds
    assert seen.launches["start_roots"] == 5 + 1
    assert seen.launches["bin_block"] == 1
    assert seen.launches["sum_limbs"] == 6 + 2  # a wait for each score, and two for the starts


def test_launches_do_not_grow_with_the_width_of_a_device_table(cupy, monkeypatch):
    monkeypatch.setattr("gpuboost.data.table.BLOCK_BYTES", 64)
    monkeypatch.setattr("gpuboost.backends.gpu_sizes._LEAST_SORTED_CELLS", 1)

    def queued(width):
        X = cupy.asarray(np.random.default_rng(0).integers(9, size=(64, width)).astype(np.float32))
        model = gb.GPUBoostRegressor(n_estimators=1, max_depth=1, categorical_features=[0])
        counters.reset()
        model.fit(X, X[:, 0]).predict(X)
        return counters.launches.total() + counters.array_operations.total()

    assert queued(33) == queued(321)


@pytest.mark.parametrize("n_estimators", [1, "auto"])
def test_a_fit_uses_none_of_the_reductions_that_compile_slowly(cupy, n_estimators):
    kind, arguments = examples("multi:softprob")
    arguments = {name: cupy.asarray(np.float32(own)) for name, own in arguments.items()}
    arguments |= {"sample_weight": arguments["y"] + 1, "eval_set": [tuple(arguments.values())]}
    seen = counted(kind, arguments, n_estimators=n_estimators, max_time=1e-9, max_depth=1)
    assert not {"all", "any", "count_nonzero", "bincount", "min", "max"} & set(
        seen.array_operations
    )


def test_a_hundred_trees_of_depth_10_come_down_together():
    kind, arguments = examples("reg:squarederror", 1100)
    parameters = {"max_depth": 10, "gamma": 1e9}
    waits = [
        counted(kind, arguments, n_estimators=n, **parameters).synchronisations for n in (1, 100)
    ]
    assert waits[0] == waits[1]


def test_blocks_of_a_host_table_are_predicted_together(monkeypatch):
    kind, arguments = examples("reg:squarederror", 1000)
    model = kind(n_estimators=1, max_depth=1).fit(**arguments)
    monkeypatch.setattr("gpuboost.data.table.BLOCK_BYTES", 2400)
    counters.reset()
    model.predict(arguments["X"])
    assert counters.launches == {"bin_block": 10, "add_trees": 1}
