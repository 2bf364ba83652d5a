"""What the plots and the notebook view say, and that the user's words stay text."""

import subprocess
import sys
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import pytest
import sklearn
from matplotlib import pyplot
from sklearn.exceptions import NotFittedError

import gpuboost as gb
from tests.model.forests import numbers, random_model, shop

matplotlib.use("agg")
MARKUP = r"$\bad{$ <b>&"  # fails to draw if it is taken for mathematics


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def model():
    X, y = shop()
    X = X.rename(columns={"price": MARKUP})
    X["city"] = X["city"].cat.rename_categories(lambda name: f"${name[0]}^$")
    labels = np.array([f"1{MARKUP}", f"2{MARKUP}", "3"])[pd.qcut(y, 3, labels=False)]
    model = gb.GPUBoostClassifier(n_estimators=40, early_stopping_rounds=2, learning_rate=0.8)
    return model.fit(X[:400], labels[:400], eval_set=[(X[400:], labels[400:])])


def drawn_texts(ax):
    ax.figure.canvas.draw()
    return [text.get_text().replace("\n", " ") for text in ax.texts]


def test_importances_are_sorted_and_named(model):
    for ax, kind in [
        (gb.plot.importances(model), "gain"),
        (gb.plot_importance(model.get_booster(), color="red"), "weight"),
    ]:
        drawn_texts(ax)
        scores = model.importances(kind)
        assert [bar.get_width() for bar in ax.patches] == sorted(scores)
        names = [label.get_text() for label in ax.get_yticklabels()]
        assert names == list(model.feature_names_in_[scores.argsort()])
    assert "top 1 of 3" in gb.plot.importances(model, top=1).get_xlabel()


def test_learning_curves_show_the_scores_and_the_best_round(model):
    given = pyplot.subplots()[1]
    curve, best = gb.plot.learning_curves(model, ax=given).lines
    assert list(curve.get_ydata()) == model.evals_result()["validation_0"]["mlogloss"]
    assert best.get_xdata()[0] == model.best_iteration
    with pytest.raises(ValueError, match="mlogloss"):
        gb.plot.learning_curves(model, "auc")


def test_loss_curve():
    X, y = numbers()
    linear = gb.LinearRegression("gd").fit(np.nan_to_num(X), y)
    np.testing.assert_array_equal(
        gb.plot.loss_curve(linear).lines[0].get_ydata(), linear.loss_curve_
    )


def test_a_tree_has_the_users_words_and_no_overlaps(model):
    ax = gb.plot_tree(model, num_trees=1)
    texts = " ".join(drawn_texts(ax))
    assert f"{MARKUP} < " in texts and "city is $" in texts
    assert ax.get_title() == f"Tree 1: round 0, class 2{MARKUP}"
    frames = [text.get_bbox_patch().get_window_extent() for text in ax.texts]
    assert all(frame.count_overlaps(frames) == 1 for frame in frames)


@pytest.mark.parametrize(
    "low, high, question",
    [
        (1.0, 2.0, "x < 1.5"),
        (1_700_000_000, 1_700_000_001, "x < 1700000000.5"),
        (2**60, 2**60 + 1, f"x < {2**60 + 1}"),
        (pd.Timestamp("2024-01-01"), pd.Timestamp("2024-01-03"), "x < 2024-01-02"),
        (pd.Timedelta("1s"), pd.Timedelta("3s"), "x < 2 s"),
        (1.0, np.inf, "x < ∞"),
        (1.0, np.nan, "x is present"),
    ],
)
def test_a_split_is_put_in_the_columns_own_terms(low, high, question):
    stump = gb.GPUBoostRegressor(n_estimators=1, learning_rate=1, reg_lambda=0)
    stump.fit(pd.DataFrame({"x": [low, high] * 5}), [-1, 1] * 5)
    assert drawn_texts(gb.plot.tree(stump)) == [question, "yes", "no, missing", "-1", "+1"]


@pytest.mark.parametrize("levels", ["abc", "cab", "bca"])
def test_the_yes_branch_belongs_to_the_listed_level(levels):
    stump = gb.GPUBoostRegressor(n_estimators=1, learning_rate=1, reg_lambda=0)
    stump.fit(pd.DataFrame({"x": list(levels) * 5}), [2, -1, -1] * 5)
    texts = drawn_texts(gb.plot.tree(stump))
    assert (texts[0], texts[-2:]) == (f"x is {levels[0]}", ["+2", "-1"])


def test_what_cannot_be_drawn_is_refused(model):
    linear = gb.LinearRegression().fit([[0], [1]], [0, 1])
    for draw in (gb.plot.tree, gb.plot.importances):
        with pytest.raises(TypeError, match="LinearRegression has no"):
            draw(linear)
        with pytest.raises(NotFittedError):
            draw(gb.GPUBoostRegressor())
    with pytest.raises(ValueError, match="eval_set"):
        gb.plot.learning_curves(linear)
    with pytest.raises(ValueError, match="no tree 999"):
        gb.plot.tree(model, 999)
    with pytest.raises(ValueError, match="Lower max_depth"):
        gb.plot_tree(random_model(0, depth=600, n_trees=1, chain=True))


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_notebook_view_keeps_names_as_text(model):
    X, y = numbers()
    frame = pd.DataFrame({MARKUP: np.nan_to_num(X[:, 0])})
    others = gb.LinearRegression(), gb.GPUBoostRegressor(booster="gblinear", n_estimators=2)
    for fitted in (model, *(other.fit(frame, y) for other in others)):
        page = Page(fitted._repr_mimebundle_()["text/html"])
        assert MARKUP in page.texts and repr(fitted) in page.texts and "b" not in page.tags
    assert "GPUBoostRegressor" in gb.GPUBoostRegressor()._repr_html_()
    with sklearn.config_context(display="text"):
        assert model._repr_mimebundle_() == {"text/plain": repr(model)}


def test_importing_gpuboost_loads_no_extra():
    code = "import sys, gpuboost.plot; print(*{'matplotlib', 'onnx', 'shap'} & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", code]).strip()
