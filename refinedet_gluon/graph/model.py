"""A model's spec with its weights, and its traced graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from refinedet_gluon.boxes.anchor_grid import build_anchor_grid
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.graph.graph import Graph, trace_block
from refinedet_gluon.models.detectors import build_network
from refinedet_gluon.runtime.errors import InputError, format_option
from refinedet_gluon.runtime.framework import disable_numpy_semantics, mx


@dataclass(frozen=True)
class Model:
    """A network's spec and its weights, keyed by the names of `get_named_parameters`."""

    spec: ModelSpec
    weights: Mapping[str, np.ndarray]

    def apply_overrides(self, **overrides: Any) -> Model:
        """See `ModelSpec.apply_overrides`. The network is fully convolutional, so any `size` works."""
        return Model(self.spec.apply_overrides(**overrides), self.weights)

    def build_graph(self) -> Graph:
        """Returns the graph from `data` to the raw outputs."""
        return trace_block(build_network(self.spec), [mx.sym.var("data")]).with_weights(self.weights)


@disable_numpy_semantics()
def infer_weight_shapes(spec: ModelSpec) -> dict[str, tuple[int, ...]]:
    """Returns the shape of every weight, in the order in which the network uses them."""
    graph = Model(spec, {}).build_graph()
    symbol = graph.symbol
    arguments, outputs, auxiliaries = symbol.infer_shape(data=(1, 3, *spec.size_hw))
    if outputs[0][1] != len(build_anchor_grid(spec)):
        raise InputError(
            f"{format_option('network', spec.network)}: its feature maps must have strides 8, 16, 32 and 64, "
            "with sides rounded up"
        )
    shapes = dict(
        zip(symbol.list_arguments() + symbol.list_auxiliary_states(), arguments + auxiliaries, strict=True)
    )
    return {
        name: shapes[name] for name in symbol.list_inputs() if name != "data" and name not in graph.arrays
    }
