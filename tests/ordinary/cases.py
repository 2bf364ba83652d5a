"""The small tables and the checks that the cases share."""

import contextlib
import os
import pickle
import re
import tempfile

import numpy as np
import pytest

from gpuboost import load_model

FIT = dict(
    n_estimators=25,
    max_depth=4,
    learning_rate=0.3,
    reg_lambda=1.0,
    min_child_weight=1.0,
    random_state=0,
)
EXACT = dict(FIT, n_estimators=3, max_depth=6, learning_rate=1.0, reg_lambda=0.0)


@contextlib.contextmanager
def may_refuse(cause):
    """Accept a ValueError or TypeError whose message matches the regex `cause`."""
    try:
        yield
    except (ValueError, TypeError) as error:
        if not re.search(cause, str(error), re.I):
            raise


def must_refuse(cause, call):
    with pytest.raises((ValueError, TypeError), match=f"(?i){cause}"):
        call()


def reloaded(model):
    yield "pickle", pickle.loads(pickle.dumps(model))
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.json")
        model.save_model(path)
        yield "save_model", load_model(path)


def generator():
    return np.random.default_rng(7)


def steps(n=800):
    """Three features; the target is a sum of steps in the first two (values 0, 1, 2, 3)."""
    X = generator().integers(0, 20, (n, 3)).astype(np.float64)
    return X, 2.0 * (X[:, 0] >= 10) + 1.0 * (X[:, 1] >= 5)


def plane(n=500):
    X = generator().normal(size=(n, 3))
    return X, X @ [2.0, -1.0, 0.5] + 3.0


def close(got, want, tol, what="prediction"):
    got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
    assert got.shape == want.shape, f"{what}: shape {got.shape}, expected {want.shape}"
    err = np.abs(got - want).max()
    assert err <= tol, f"{what}: off by {err:.3g}, allowed {tol:.3g}"


def explains(got, want, least, what="fit"):
    got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
    assert got.shape == want.shape, f"{what}: shape {got.shape}, expected {want.shape}"
    r2 = 1 - np.mean((got - want) ** 2) / np.var(want)
    assert r2 >= least, f"{what}: R2 {r2:.6g}, needed {least}"
