"""Each loss's gradient and hessian with respect to the margin, as XGBoost defines them."""

from __future__ import annotations

from gpuboost.backends.portable import Number, exp, formula, log, maximum, minimum, sqrt, where
from gpuboost.boosting.links import sigmoid

Pair = tuple[Number, Number]
_LEAST_HESSIAN = 1e-16


@formula
def squared_error(margin: Number, target: Number, unused: Number) -> Pair:
    return margin - target, 1.0


@formula
def logistic(margin: Number, target: Number, positive_weight: Number) -> Pair:
    p, weight = sigmoid(margin), where(target == 1.0, positive_weight, 1.0)
    return (p - target) * weight, maximum(p * (1.0 - p), _LEAST_HESSIAN) * weight


@formula
def softmax(log_probability: Number, label: Number, output: Number) -> Pair:
    """The hessian is twice the second derivative, since all classes move at once."""
    p = exp(log_probability)
    return p - where(label == output, 1.0, 0.0), maximum(2.0 * p * (1.0 - p), _LEAST_HESSIAN)


@formula
def pseudo_huber(margin: Number, target: Number, slope: Number) -> Pair:
    """Far from the target the loss is nearly flat, so steps are held to four times the error."""
    error = margin - target
    stretch = sqrt(1.0 + (error / slope) * (error / slope))
    return error / stretch, 1.0 / (stretch * minimum(stretch * stretch, 4.0))


@formula
def absolute_error(margin: Number, target: Number, unused: Number) -> Pair:
    """There is no curvature: the hessian counts rows, and leaves are refitted afterwards."""
    return where(margin > target, 1.0, where(margin < target, -1.0, 0.0)), 1.0


@formula
def pinball(margin: Number, target: Number, alpha: Number) -> Pair:
    """A row that is hit exactly pulls neither way, so that it stands apart from both."""
    return where(margin < target, -alpha, where(margin > target, 1.0 - alpha, 0.0)), 1.0


@formula
def squared_log_error(margin: Number, target: Number, unused: Number) -> Pair:
    """Above the target the hessian is raised, so that a step ends at the target and not below."""
    shifted = maximum(margin + 1.0, 1e-6)
    error, fall = log(shifted / (target + 1.0)), 1.0 - (target + 1.0) / shifted
    return error / shifted, where(fall > 1e-6, error / fall, 1.0) / (shifted * shifted)


@formula
def squared_log_error_of_exp(margin: Number, target: Number, unused: Number) -> Pair:
    """The prediction is exp(margin). The hessian is Gauss-Newton's, raised to hold a step to 4."""
    prediction = exp(margin)
    slope, gap = prediction / (prediction + 1.0), (prediction - target) / (target + 1.0)
    # The logarithm of a ratio near 1 would lose the digits of tiny targets.
    error = where(abs(gap) < 1e-6, gap - 0.5 * gap * gap, log((prediction + 1.0) / (target + 1.0)))
    return error * slope, slope * maximum(slope, 0.25 * abs(error))


@formula
def poisson(margin: Number, target: Number, max_delta_step: Number) -> Pair:
    """The hessian is enlarged, which keeps steps short where the mean is near zero."""
    return exp(margin) - target, exp(margin + max_delta_step)


@formula
def gamma(margin: Number, target: Number, unused: Number) -> Pair:
    ratio = target * exp(-margin)
    return 1.0 - ratio, ratio


@formula
def tweedie(margin: Number, target: Number, power: Number) -> Pair:
    falling, rising = target * exp((1.0 - power) * margin), exp((2.0 - power) * margin)
    return rising - falling, (2.0 - power) * rising - (1.0 - power) * falling
