"""A first look, on tables that scikit-learn ships."""

from sklearn import datasets
from sklearn.model_selection import train_test_split

import gpuboost


def demo() -> int:
    """Train and score a few models on real data."""
    print(f"gpuboost {gpuboost.__version__} on the {gpuboost.backend} backend")
    if gpuboost.backend != "numpy":
        print("The first run compiles its kernels, which later runs reuse.")
    for name, model, measure in (
        ("breast_cancer", gpuboost.GPUBoostClassifier(), "accuracy"),
        ("digits", gpuboost.GPUBoostClassifier(n_estimators=100), "accuracy"),
        ("diabetes", gpuboost.GPUBoostRegressor(), "R2"),
        ("diabetes", gpuboost.LinearRegression(solver="gd"), "R2"),
    ):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        X, X_test, y, y_test = train_test_split(X, y, random_state=1)
        score = model.fit(X, y).score(X_test, y_test)
        print(f"{name:14} {model!r:38} test {measure} {score:.3f}", flush=True)
    return 0
