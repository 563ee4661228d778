"""Several arrays stored one after another in a flat one."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from refinedet_gluon.graph.graph import Shape


def split_buffers(
    buffers: Sequence[Any], groups: Sequence[Sequence[str]], shapes: Mapping[str, Shape]
) -> dict[str, Any]:
    """Returns a view for each name in the first `len(buffers)` groups. Works on any backend and on NumPy."""
    views = {}
    for buffer, names in zip(buffers, groups, strict=False):
        end = 0
        for name in names:
            start, end = end, end + math.prod(shapes[name])
            views[name] = buffer[start:end].reshape(shapes[name])
    return views
