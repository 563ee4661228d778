"""AdamW in NumPy, on the memory of MXNet's CPU arrays.

MXNet's fused kernel is not vectorized, and its separate operators each stream every weight through memory.
Here each chunk stays in the cache for all of the operations, which is several times as fast.
"""

import numpy as np

from refinedet_gluon.backends.adamw import AdamwCoefficients, apply_adamw
from refinedet_gluon.backends.mxnet.transfers import view_as_numpy
from refinedet_gluon.runtime.framework import NDArray, mx

_CHUNK_SIZE = 2**14


def update_adamw_on_host(
    arrays: tuple[NDArray, ...], gradient_scale: float, coefficients: AdamwCoefficients
) -> None:
    """`arrays` are the flat weight, gradient, mean and variance. Waits for every operator that uses them."""
    for array in arrays:
        mx.base.check_call(mx.base._LIB.MXNDArrayWaitToWrite(array.handle))
    views = list(map(view_as_numpy, arrays))
    with np.errstate(all="ignore"):  # the trainer reports a run that diverges
        for start in range(0, len(views[0]), _CHUNK_SIZE):
            weight, gradient, mean, variance = (view[start : start + _CHUNK_SIZE] for view in views)
            apply_adamw(weight, gradient, mean, variance, gradient_scale, coefficients)
