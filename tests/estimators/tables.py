"""A small table with everything in it, and exact comparison of models."""

from types import SimpleNamespace

import numpy as np
import pandas as pd

from tests.boosting.harness import assert_same_forest


def mixed_table(n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["a", "b", "c"])
    X["town"] = rng.choice(list("bdfhjl"), n_rows)
    y = X["a"] * X["b"] + X["town"].isin(["b", "h"]) + rng.normal(size=n_rows)
    X.loc[::9, "b"] = np.nan
    labels = np.array(["low", "mid", "top"])[np.digitize(y, [-0.3, 1])]
    cut = n_rows * 3 // 4
    return SimpleNamespace(
        X=X[:cut],
        y=y.to_numpy()[:cut],
        labels=labels[:cut],
        X_test=X[cut:],
        y_test=y.to_numpy()[cut:],
        labels_test=labels[cut:],
        test=[(X[cut:], y.to_numpy()[cut:])],
    )


def assert_same_model(first, second):
    assert_same_forest(first.forest_, second.forest_)
