"""Least squares by the normal equation, batch descent and stochastic descent."""
