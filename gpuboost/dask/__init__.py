"""Training and predicting on a Dask cluster. See docs/large-data.md."""

from gpuboost.dask.estimators import DaskGPUBoostClassifier as DaskGPUBoostClassifier
from gpuboost.dask.estimators import DaskGPUBoostRegressor as DaskGPUBoostRegressor
from gpuboost.dask.estimators import DaskLinearRegression as DaskLinearRegression
from gpuboost.dask.links import WorkerLostError as WorkerLostError

DaskXGBClassifier = DaskGPUBoostClassifier
DaskXGBRegressor = DaskGPUBoostRegressor
