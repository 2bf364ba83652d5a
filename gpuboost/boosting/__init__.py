"""Training: the boosting loop, the grower, objectives and metrics."""
