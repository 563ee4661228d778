"""Dynamic loss scaling, which keeps small gradients representable in float16."""

from collections.abc import Mapping, Sequence

import numpy as np

from refinedet_gluon.runtime.framework import Context, NDArray, mx

_INITIAL_SCALE, _GROWTH_INTERVAL = 2.0**12, 2000


class LossScaler:
    """An overflow zeroes the step's gradients and halves `scale`. Nothing is copied to the host."""

    def __init__(self, device: Context, state: Mapping[str, np.ndarray]) -> None:
        self.scale = mx.nd.array(state.get("loss_scale", [_INITIAL_SCALE]), device)
        self._finite_step_count = mx.nd.array(state.get("good_steps", [0]), device)

    def get_state(self) -> dict[str, NDArray]:
        return {"loss_scale": self.scale, "good_steps": self._finite_step_count}

    def unscale(self, gradients: Sequence[NDArray]) -> list[NDArray]:
        """Returns the flat `gradients` divided by `scale`, and updates `scale`."""
        is_finite = mx.nd.multi_all_finite(*gradients, num_arrays=len(gradients))
        rows = [(gradient / self.scale).reshape((1, -1)) for gradient in gradients]
        self._finite_step_count = (self._finite_step_count + 1) * is_finite
        should_double = self._finite_step_count >= _GROWTH_INTERVAL
        self.scale = (self.scale * (0.5 + 0.5 * is_finite + should_double)).clip(2**-4, 2**24)
        self._finite_step_count *= 1 - should_double
        return [mx.nd.where(is_finite, row, row.zeros_like()).reshape(-1) for row in rows]
