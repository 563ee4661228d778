"""The AdamW update, in operators that the arrays of NumPy and of every backend share."""

from typing import Any, NamedTuple


class AdamwCoefficients(NamedTuple):
    step_size: float  # the learning rate, with the bias correction
    decay: float  # the fraction by which the weights shrink
    beta1: float
    beta2: float
    epsilon: float


def apply_adamw(
    weight: Any, gradient: Any, mean: Any, variance: Any, gradient_scale: Any, coefficients: AdamwCoefficients
) -> None:
    """Updates `weight` and the moments in place, and overwrites `gradient`.

    `gradient_scale` is a number, or an array of shape (1,).
    """
    step_size, decay, beta1, beta2, epsilon = coefficients
    gradient *= gradient_scale * (1 - beta1)
    mean *= beta1
    mean += gradient
    gradient *= gradient
    gradient *= (1 - beta2) / (1 - beta1) ** 2
    variance *= beta2
    variance += gradient
    denominator = variance**0.5
    denominator += epsilon
    update = mean / denominator
    update *= step_size
    weight *= 1 - decay
    weight -= update
