"""Tables and hand-made forests for the tests of explanations and exports."""

import numpy as np
import pandas as pd

from gpuboost import GPUBoostRegressor
from gpuboost.data.encoding import Encoding
from gpuboost.data.schema import Schema
from gpuboost.model.forest import NODE_DTYPES, Forest, starts_of
from gpuboost.model.validation import check_forest

N_LEVELS = 5  # in column 0 of a random model


def numbers(n_rows=600, n_features=6, seed=0):
    """float32 columns with NaN, of which one tells only by being missing, and a target."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features)).astype(np.float32)
    gaps = rng.random(X.shape) < 0.1
    y = X[:, 0] * X[:, 1] + np.sin(3 * X[:, 2]) + 3 * gaps[:, 3] + 0.3 * rng.normal(size=n_rows)
    X[gaps] = np.nan
    return X, y


def shop(n_rows=600, seed=0):
    """A frame with text, many integer levels and gaps, and a target."""
    rng = np.random.default_rng(seed)
    city, store = rng.integers(6, size=n_rows), rng.integers(70, size=n_rows)
    price = rng.integers(100, size=n_rows) / 10
    y = rng.normal(size=6)[city] + rng.normal(size=70)[store] + price / 3
    cities = ["Oslo", "Lima", "Bern", "Kyiv", "Doha", "Apia"]
    frame = pd.DataFrame(
        {
            "city": pd.Categorical.from_codes(city, cities),
            "store": pd.Categorical.from_codes(store, 3 * rng.permutation(70)),
            "price": price,
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.1), y


def random_model(seed, n_features=5, depth=5, n_trees=3, n_outputs=1, chain=False):
    """Trees that no fit would grow: empty nodes, infinite thresholds, contradictory paths."""
    rng = np.random.default_rng(seed)
    trees = [_random_tree(rng, n_features, depth, chain) for _ in range(n_trees * n_outputs)]
    nodes = [node for tree in trees for node in tree]
    model = GPUBoostRegressor()
    model.schema_ = Schema(n_features, None, {0: Encoding("category", 0, list(range(N_LEVELS)))})
    model.objective_, model.link_, model.params_ = "reg:squarederror", "identity", {}
    model.forest_ = Forest(
        base_margin=rng.normal(size=n_outputs),
        tree_starts=starts_of(np.array([len(tree) for tree in trees])),
        level_starts=starts_of(np.array([len(node["levels"]) for node in nodes])),
        levels=np.array([level for node in nodes for level in node["levels"]], np.int32),
        **{name: np.array([n[name] for n in nodes], dtype) for name, dtype in NODE_DTYPES.items()},
    )
    check_forest(model.forest_, model.schema_)
    return model


def _random_tree(rng, n_features, depth, chain):
    def leaf(cover, level):
        blank = dict.fromkeys(NODE_DTYPES, 0) | {"feature": -1, "left": -1, "levels": []}
        return blank | {"value": rng.normal(), "cover": cover, "depth": level}

    nodes = [leaf(100.0, 0)]
    for node in nodes:
        ends = node is not nodes[-1] if chain else rng.random() < 0.15
        if ends or node["depth"] == depth:
            continue
        feature = node["depth"] % n_features if chain else rng.integers(n_features)
        node.update(feature=feature, left=len(nodes), default_left=rng.random() < 0.5)
        if feature == 0:
            node.update(categorical=True, levels=np.flatnonzero(rng.random(N_LEVELS) < 0.5))
        else:
            node["threshold"] = (
                -1.5 if chain else rng.choice([-np.inf, -1, -0.5, 0, 0.5, 1, np.inf])
            )
        share = rng.random() / 8 if chain else rng.choice([0, 1, *rng.random(8)])
        nodes += [leaf(node["cover"] * own, node["depth"] + 1) for own in (share, 1 - share)]
    return nodes


def random_rows(seed, n_rows, n_features=5):
    """Rows for a random model: on its thresholds, missing, and with a level that it lacks."""
    rng = np.random.default_rng(seed)
    X = rng.integers(-3, 4, (n_rows, n_features)) / 2
    X[:, 0] = rng.integers(N_LEVELS + 1, size=n_rows)
    X[rng.random(X.shape) < 0.15] = np.nan
    return X.astype(np.float32)
