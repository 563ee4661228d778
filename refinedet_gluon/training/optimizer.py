"""Gradient clipping, SGD, AdamW and the EMA, on any backend's flat arrays.

Gluon's Trainer is not used because it saves its state with pickle, and initialises lazily in a way that
corrupts a resumed run.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from refinedet_gluon.backends.adamw import AdamwCoefficients
from refinedet_gluon.backends.backend import Array, Backend
from refinedet_gluon.config.train_settings import UpdateSettings
from refinedet_gluon.training.parameter_groups import ParamOptions

MOMENT_NAMES = {"sgd": ("momentum",), "adamw": ("mean", "variance")}
_EPSILON = 1e-8


@dataclass(frozen=True)
class Optimizer:
    backend: Backend
    settings: UpdateSettings
    param_options: Sequence[ParamOptions]

    def update_weights(
        self,
        buffers: Mapping[str, Sequence[Array]],
        gradients: Sequence[Array],
        learning_rate: float,
        iteration: int,
    ) -> None:
        """`buffers` has "weight" and each moment, as one array for each group. Overwrites `gradients`."""
        axpby, gradient_scale = self.backend.axpby, 1.0
        beta1, beta2 = self.settings.momentum, self.settings.beta2
        if max_norm := self.settings.clip_norm:
            norm: Array = sum(map(self.backend.sum_squares, gradients))
            gradient_scale = max_norm / norm.sqrt().clip(max_norm, math.inf)
        bias_correction = math.sqrt(1 - beta2 ** (iteration + 1)) / (1 - beta1 ** (iteration + 1))
        for index, (gradient, options) in enumerate(zip(gradients, self.param_options, strict=True)):
            weight, lr = buffers["weight"][index], learning_rate * options.lr_factor
            if self.settings.optimizer == "sgd":  # Caffe's form, where the learning rate enters the momentum
                if max_norm:
                    gradient *= gradient_scale
                momentum = buffers["momentum"][index]
                axpby(options.weight_decay, [weight], 1, [gradient])
                axpby(-lr, [gradient], beta1, [momentum])
                axpby(1, [momentum], 1, [weight])
            else:
                coefficients = AdamwCoefficients(
                    lr * bias_correction, lr * options.weight_decay, beta1, beta2, _EPSILON
                )
                mean, variance = buffers["mean"][index], buffers["variance"][index]
                self.backend.update_adamw(weight, gradient, mean, variance, gradient_scale, coefficients)

    def update_ema(self, buffers: Mapping[str, Sequence[Array]], iteration: int) -> None:
        """Early in a run, the EMA's window is about the last tenth of the iterations so far."""
        ema_weight = max(9 / (iteration + 9), 1 / self.settings.average)
        self.backend.axpby(ema_weight, buffers["weight"], 1 - ema_weight, buffers["average"])
