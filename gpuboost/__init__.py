"""Gradient boosting and linear regression on CUDA, with the same model on the CPU."""

from gpuboost import callback as callback
from gpuboost.backends import CHOICE as _CHOICE
from gpuboost.data.dataset import Dataset as Dataset
from gpuboost.estimators.classifier import GPUBoostClassifier as GPUBoostClassifier
from gpuboost.estimators.regressor import GPUBoostRegressor as GPUBoostRegressor
from gpuboost.linear.estimator import LinearRegression as LinearRegression
from gpuboost.model.files import load_model as load_model

__version__ = "0.1.0"

backend = _CHOICE.name
