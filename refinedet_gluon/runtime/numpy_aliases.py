"""The NumPy names that `import mxnet` reads and that NumPy has since removed."""

import numpy as np

_FUNCTIONS = "alltrue in1d mirr msort npv pmt ppmt product pv rate round_ sometrue trapz"


def _raise_removed_error(*args: object, **kwargs: object) -> None:
    """Placeholder for a function of `mxnet.numpy` that delegates to one that NumPy has removed."""
    raise NotImplementedError(f"NumPy {np.__version__} has removed this function")


NUMPY_ALIASES = {
    **{"PZERO": 0.0, "NZERO": -0.0, "NINF": -np.inf, "bool": bool},
    **dict.fromkeys(("PINF", "Inf"), np.inf),
    **dict.fromkeys(("NAN", "NaN"), np.nan),
    **dict.fromkeys(_FUNCTIONS.split(), _raise_removed_error),
}
