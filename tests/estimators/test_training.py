"""`train(Task(...))` needs no estimator, and its workers stop together."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from gpuboost import GPUBoostRegressor
from gpuboost.boosting.parameters import with_defaults
from gpuboost.boosting.training import Task, train
from gpuboost.data.examples import Examples
from gpuboost.data.schema import learn_schema
from tests.threads import on_threads


@pytest.mark.parametrize("options", [{}, {"booster": "dart", "rate_drop": 0.5}], ids=str)
def test_a_stop_on_one_worker_ends_all_with_one_machines_model(data, switch_backend, options):
    switch_backend("numpy")
    options = options | {"max_depth": 3, "subsample": 0.8}
    schema, table = learn_schema(data.X)
    whole = Examples(table, data.y[None], row_ids=np.arange(300))
    stop = SimpleNamespace(after_iteration=lambda model, epoch, _: model.worker and epoch == 4)
    settings = with_defaults(options | {"n_estimators": 50, "callbacks": [stop]})

    def work(cluster):
        rows = whole.subset(np.arange(cluster.rank, 300, 2))
        return train(Task("reg:squarederror", 1, settings, schema, rows, cluster=cluster))

    alone = GPUBoostRegressor(n_estimators=5, **options).fit(data.X, data.y)
    for outcome in on_threads(2, work):
        assert_array_equal(outcome.model.value, alone.forest_.value)


def test_dart_keeps_base_margins_on_sparse_rows(each_backend):
    rng = np.random.default_rng(0)
    X = scipy.sparse.csr_array(rng.integers(0, 3, (150, 4)).astype(float))
    y, margin = rng.normal(size=(2, 150))
    model, sets = None, {"eval_set": [(X, y)], "base_margin_eval_set": [margin]}
    for _ in range(2):
        fresh = GPUBoostRegressor(n_estimators=2, max_depth=2, booster="dart", one_drop=True)
        model = fresh.fit(X, y, base_margin=margin, xgb_model=model, **sets)
    errors = model.predict(X, base_margin=margin) - y
    assert_allclose(model.evals_result()["validation_0"]["rmse"][-1], np.sqrt(np.mean(errors**2)))
