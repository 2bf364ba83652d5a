import numpy as np
import pandas as pd


def shops(rows, seed=0, n_shops=60):
    """Two numbers, a small category, a large one that matters, and a large one that does not."""
    effects = np.random.default_rng(99).normal(size=n_shops + 1)
    rng = np.random.default_rng(seed)
    shop = rng.integers(-1, n_shops, rows)
    X = pd.DataFrame(
        {
            "price": rng.normal(size=rows),
            "shop": pd.Categorical.from_codes(shop, [f"shop {n}" for n in range(n_shops)]),
            "size": rng.normal(size=rows),
            "colour": rng.choice(["red", "green", "blue", "grey", "pink"], rows),
            "ticket": rng.integers(rows // 3, size=rows).astype(str),
        }
    )
    y = X["price"] + effects[shop] + (X["colour"] == "red") * X["size"] + rng.normal(size=rows) / 2
    return X, y.to_numpy()


def numbers(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 4))
    return X, X[:, 0] + np.sin(2 * X[:, 1]) + rng.normal(size=rows) / 2


def error(model, X, y, **arguments):
    return np.sqrt(np.mean((model.predict(X, **arguments) - y) ** 2))
