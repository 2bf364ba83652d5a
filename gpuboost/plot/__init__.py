"""Pictures of fitted models. Each function draws on `ax`, or a new figure, and returns the axes.

matplotlib, the `plot` extra, is imported only when something is drawn.
"""

from gpuboost.plot.charts import importances as importances
from gpuboost.plot.charts import learning_curves as learning_curves
from gpuboost.plot.charts import loss_curve as loss_curve
from gpuboost.plot.charts import plot_importance as plot_importance
from gpuboost.plot.trees import plot_tree as plot_tree
from gpuboost.plot.trees import tree as tree
