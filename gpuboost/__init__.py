"""Gradient boosting and linear regression on CUDA, with the same model on the CPU."""

from gpuboost import callback as callback
from gpuboost import plot as plot
from gpuboost.backends import CHOICE as _CHOICE
from gpuboost.boosting.memory import estimate_memory as estimate_memory
from gpuboost.data.dataset import Dataset as Dataset
from gpuboost.estimators.classifier import GPUBoostClassifier as GPUBoostClassifier
from gpuboost.estimators.cross_validation import cv as cv
from gpuboost.estimators.importing import from_xgboost as from_xgboost
from gpuboost.estimators.ranker import GPUBoostRanker as GPUBoostRanker
from gpuboost.estimators.regressor import GPUBoostRegressor as GPUBoostRegressor
from gpuboost.estimators.xgboost_names import ALTERNATIVES as _ALTERNATIVES
from gpuboost.linear.estimator import LinearRegression as LinearRegression
from gpuboost.model.files import load_model as load_model
from gpuboost.plot import plot_importance as plot_importance
from gpuboost.plot import plot_tree as plot_tree

__version__ = "0.1.0"

backend = _CHOICE.name

XGBClassifier = GPUBoostClassifier
XGBRanker = GPUBoostRanker
XGBRegressor = GPUBoostRegressor


def __getattr__(name: str) -> object:
    raise AttributeError(f"gpuboost has no {name!r}. {_ALTERNATIVES.get(name, '')}".rstrip())
