import pickle
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost
from gpuboost import GPUBoostRegressor, callback
from gpuboost.boosting import loop, tree_booster
from tests.estimators.tables import assert_same_model
from tests.optional import optuna, xgboost


class After:
    def __init__(self, function):
        self.after_iteration = function


def test_hooks_run_in_order_and_true_stops(data):
    calls = []

    class Spy(xgboost.callback.TrainingCallback):
        def before_training(self, model):
            calls.append("start")

        def before_iteration(self, model, epoch, evals_log):
            calls.append(("before", epoch, len(evals_log["validation_0"]["rmse"])))

        def after_iteration(self, model, epoch, evals_log):
            calls.append(("after", epoch, len(evals_log["validation_0"]["rmse"])))
            return epoch == 1

        def after_training(self, model):
            calls.append(model.forest_.n_rounds)

    GPUBoostRegressor(n_estimators=9, callbacks=[Spy()]).fit(data.X, data.y, eval_set=data.test)
    rounds = [("before", 0, 0), ("after", 0, 1), ("before", 1, 1), ("after", 1, 2)]
    assert calls == ["start", *rounds, 2]


def test_the_model_handed_over_predicts_saves_and_pickles(data, each_backend, tmp_path):
    seen = []

    def look(model, epoch, evals_log):
        model.save_model(tmp_path / f"{epoch}.json")
        seen.append((model.predict(data.X_test), pickle.loads(pickle.dumps(model))))

    final = GPUBoostRegressor(n_estimators=2, max_depth=2, callbacks=[After(look)])
    final.fit(data.X, data.y)
    assert len(seen) == 2
    for epoch, (predictions, pickled) in enumerate(seen):
        assert_array_equal(predictions, final.predict(data.X_test, iteration_range=(0, epoch + 1)))
        for model in pickled, gpuboost.load_model(tmp_path / f"{epoch}.json"):
            assert_array_equal(model.predict(data.X_test), predictions)


def test_optuna_prunes_a_poor_trial(data):
    def objective(trial):
        model = GPUBoostRegressor(
            n_estimators=20,
            max_depth=2,
            learning_rate=trial.suggest_float("rate", 0, 2),
            callbacks=[callback.XGBoostPruningCallback(trial, "validation_0-rmse")],
        )
        model.fit(data.X, data.y, eval_set=[(data.X, data.y)])
        return model.evals_result()["validation_0"]["rmse"][-1]

    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(1, n_warmup_steps=3))
    for rate in 0.3, 0.001:
        study.enqueue_trial({"rate": rate})
    study.optimize(objective, n_trials=2)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED"]
    assert [len(trial.intermediate_values) for trial in study.trials] == [20, 4]


def test_a_schedule_gives_xgboosts_predictions(each_backend):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 9, (200, 3)).astype(float), rng.normal(size=200)
    ours, theirs = (
        library.XGBRegressor(
            n_estimators=4,
            max_depth=2,
            callbacks=[library.callback.LearningRateScheduler([0.9, 0.1, 0.5, 0.2])],
        ).fit(X, y)
        for library in (gpuboost, xgboost)
    )
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"rounds": 3},
        {"rounds": 2, "min_delta": 0.03, "data_name": "validation_0"},
        {"rounds": 4, "metric_name": "rmse", "save_best": True},
        {"rounds": 2, "maximize": True},
    ],
    ids=str,
)
def test_early_stopping_agrees_with_xgboost(options):
    rng = np.random.default_rng(1)
    X = rng.integers(0, 5, (900, 3)).astype(float)
    y = X[:, 0] + 2 * rng.normal(size=900)
    sets = [(X[:600], y[:600]), (X[600:], y[600:])]
    ours, theirs = (
        library.XGBRegressor(
            n_estimators=60,
            max_depth=2,
            eval_metric=["rmse", "mae"],
            callbacks=[library.callback.EarlyStopping(**options)],
        ).fit(*sets[0], eval_set=sets, verbose=False)
        for library in (gpuboost, xgboost)
    )
    assert ours.best_iteration == theirs.best_iteration < 55
    curves = (model.evals_result()["validation_1"]["mae"] for model in (ours, theirs))
    assert_allclose(*curves, rtol=1e-5)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)


@pytest.mark.parametrize(
    ("callbacks", "message"),
    [
        ([print], "after_iteration"),
        ([callback.EarlyStopping(rounds=2, metric_name="mae")], "metric_name is 'mae'"),
        ([callback.EarlyStopping(rounds=2)] * 2, "not several"),
        ([callback.LearningRateScheduler([0.1])], "too few"),
        ([callback.LearningRateScheduler(lambda epoch: -1)], "learning_rate must be"),
        ([After(lambda model, *_: model.set_param("max_depth", 2))], "not max_depth"),
    ],
)
def test_refused_callbacks(data, callbacks, message):
    with pytest.raises(ValueError, match=message):
        model = GPUBoostRegressor(n_estimators=3, callbacks=callbacks)
        model.fit(data.X, data.y, eval_set=data.test)


def test_xgboosts_own_callbacks_are_refused_with_the_name_of_ours(data):
    for theirs in (
        xgboost.callback.EarlyStopping(rounds=2),
        xgboost.callback.EvaluationMonitor(),
        xgboost.callback.LearningRateScheduler([1]),
        xgboost.callback.TrainingCheckPoint("."),
    ):
        test_refused_callbacks(data, [theirs], f"gpuboost.callback.{type(theirs).__name__}")


def test_verbose_prints_each_period_and_the_last_round(data, capsys):
    model = GPUBoostRegressor(n_estimators=6).fit(data.X, data.y, eval_set=data.test, verbose=4)
    curve = model.evals_result()["validation_0"]["rmse"]
    expected = [f"[{number}]\tvalidation_0-rmse:{curve[number]:.5f}" for number in (0, 4, 5)]
    assert capsys.readouterr().out.splitlines() == expected


@pytest.mark.parametrize(
    ("terminal", "delay", "options", "shown"),
    [
        (True, 0, {}, True),
        (True, 60, {}, False),
        (False, 0, {}, False),
        (True, 0, {"verbose": False}, False),
    ],
)
def test_the_bar_needs_a_terminal_and_a_long_fit(
    data, capsys, monkeypatch, terminal, delay, options, shown
):
    monkeypatch.setattr(loop, "_SECONDS_BEFORE_PROGRESS_BAR", delay)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    GPUBoostRegressor(n_estimators=2).fit(data.X, data.y, **options)
    assert ("Boosting" in capsys.readouterr().err) == shown


@pytest.mark.parametrize(("binning_seconds", "rounds"), [(0, 4), (20, 2), (99, 1)])
def test_max_time_counts_binning(data, monkeypatch, binning_seconds, rounds):
    now, real_binning = [0], tree_booster.bin_tables

    def slow_binning(*arguments):
        now[0] += binning_seconds
        return real_binning(*arguments)

    def slow_round(*_):
        now[0] += 10

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(tree_booster, "bin_tables", slow_binning)
    model = GPUBoostRegressor(n_estimators=50, max_time=35, callbacks=[After(slow_round)])
    assert model.fit(data.X, data.y).forest_.n_rounds == rounds


def resumable(directory, *others, as_pickle=False, **parameters):
    saver = callback.TrainingCheckPoint(directory, interval=2, as_pickle=as_pickle, resume=True)
    schedule = callback.LearningRateScheduler(lambda epoch: 0.5 * 0.99**epoch)
    return GPUBoostRegressor(
        n_estimators=30, subsample=0.7, callbacks=[saver, schedule, *others], **parameters
    )


def test_a_killed_run_resumes_to_the_same_model(data, tmp_path):
    script = f"""
from tests.estimators.tables import mixed_table
from tests.estimators.test_callbacks import After, resumable
data, wait = mixed_table(), After(lambda model, epoch, log: epoch == 11 and input("waiting\\n"))
resumable({str(tmp_path / "killed")!r}, wait).fit(data.X, data.y)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", script], cwd=root, text=True, **pipes) as child:
        assert child.stdout.readline() == "waiting\n"
        child.kill()
    epochs = []
    resumed = resumable(tmp_path / "killed", After(lambda _, epoch, log: epochs.append(epoch)))
    resumed.fit(data.X, data.y)
    assert epochs == list(range(11, 30))
    assert_same_model(resumed, resumable(tmp_path / "whole").fit(data.X, data.y))


@pytest.mark.parametrize("as_pickle", [False, True])
@pytest.mark.parametrize("booster", [{}, {"booster": "dart", "rate_drop": 0.3}], ids=str)
def test_resuming_at_any_round_keeps_early_stopping(data, tmp_path, booster, as_pickle):
    def fit(name, *others, seed=5):
        options = {"early_stopping_rounds": 5, "random_state": np.random.default_rng(seed)}
        model = resumable(tmp_path / name, *others, as_pickle=as_pickle, **options, **booster)
        return model.fit(data.X, data.y, eval_set=data.test)

    whole = fit("whole")
    assert whole.best_iteration + 6 < 30
    for last in range(2, whole.best_iteration + 6, 2):
        with pytest.raises(ZeroDivisionError):
            fit(str(last), After(lambda _, epoch, log, last=last: not 1 / (epoch - last)))
        resumed = fit(str(last), seed=6)
        assert_same_model(resumed, whole)
        assert resumed.evals_result() == whole.evals_result()
        assert resumed.best_score == whole.best_score


def test_a_checkpoint_of_another_job_is_refused(data, tmp_path):
    resumable(tmp_path).fit(data.X, data.y)
    with pytest.raises(ValueError, match="same evaluation sets"):
        resumable(tmp_path).fit(data.X, data.y, eval_set=data.test)
    with pytest.raises(ValueError, match="learning_rate"):
        resumable(tmp_path, learning_rate=0.01).fit(data.X, data.y)
    with pytest.raises(ValueError, match="other data"):
        resumable(tmp_path).fit(data.X, data.y + 1)
    with pytest.raises(ValueError, match="other data"):
        resumable(tmp_path).fit(data.X.assign(a=-data.X["a"]), data.y)
    with pytest.raises(ValueError, match="more than n_estimators"):
        resumable(tmp_path).set_params(n_estimators=5).fit(data.X, data.y)


def test_a_schedule_reaches_refitted_leaves(data, each_backend):
    schedule = callback.LearningRateScheduler([0.0])
    model = GPUBoostRegressor(n_estimators=2, objective="reg:absoluteerror", callbacks=[schedule])
    forest = model.fit(data.X, data.y).forest_
    assert forest.rounds(0, 1).value.any() and not forest.rounds(1, 2).value.any()
