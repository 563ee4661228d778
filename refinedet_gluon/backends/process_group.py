"""The processes that train one model together. Only rank 0 validates and writes files."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from refinedet_gluon.runtime.framework import Context


class ProcessGroup:
    """A group of one process. Each backend has a subclass for several."""

    rank, world_size = 0, 1

    def select_devices(self, devices: Sequence[Context]) -> Sequence[Context]:
        """Returns those of the listed devices that this process drives."""
        return devices

    def destroy(self) -> None:
        """Waits until every process has called this, and disconnects."""

    def broadcast_state(
        self, header: Any = None, arrays: Mapping[str, np.ndarray] | None = None
    ) -> tuple[Any, Mapping[str, np.ndarray]]:
        """Returns rank 0's JSON value and arrays on every rank, so that they need no shared file system."""
        arrays = arrays or {}
        if self.world_size == 1:
            return header, arrays
        shapes = {name: array.shape for name, array in arrays.items()}
        # The parameter server transports only floats, so each byte of the text is sent as one.
        text = np.frombuffer(json.dumps([header, shapes]).encode(), np.uint8).astype(np.float32)
        length = int(self._broadcast(np.full(1, len(text), np.float32))[0])
        header, shapes = json.loads(self._broadcast(np.resize(text, length)).astype(np.uint8).tobytes())
        return header, {
            name: self._broadcast(arrays.get(name, np.zeros(shape)).astype(np.float32))
            for name, shape in shapes.items()
        }

    def _broadcast(self, array: np.ndarray) -> np.ndarray:
        """Returns rank 0's float32 array. Other ranks pass any array of the same shape."""
        return array
