"""The result type of every converter."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class SourceModel(NamedTuple):
    origin: str  # the implementation's name, for messages
    detector: str
    arrays: dict[str, np.ndarray]  # by the source's names, converted to RGB input and flat scales
    get_source_name: Callable[[str], str]  # maps a weight name of this package to a key of `arrays`
    options: dict[str, Any]  # fields of `ModelSpec` that the file determines
    side: int | None = None  # the input size, if the weights determine it
