"""Equalizing the ranges of a feature map's channels, since int8 quantizes them all with one scale."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from refinedet_gluon.graph.graph import (
    Graph,
    count_consumers,
    is_relu,
    is_ungrouped,
    symbol_from_dict,
    symbol_to_dict,
)
from refinedet_gluon.runtime.framework import mx

_SCALE_EQUIVARIANT_OPERATORS = ("Pooling", "elemwise_add", "slice_like")
_MIN_RELATIVE_RANGE = 0.1  # of the largest channel; a smaller one may just be inactive on these few images


def equalize_channels(network: Graph, calibration: np.ndarray) -> Graph:
    """Scales up the channels with a small range on `calibration` (N, 3, H, W). Their consumers undo it.

    In float the outputs do not change. In int8 their error falls by about a fifth.
    """
    graph_dict = symbol_to_dict(network.symbol)
    nodes = graph_dict["nodes"]
    consumer_counts = count_consumers(nodes)
    convolutions = {
        index: node
        for index, node in enumerate(nodes)
        if is_ungrouped(node, "Convolution", "Deconvolution")
        and all(
            nodes[source]["op"] == "null" and consumer_counts[source] == 1
            for source, *_ in node["inputs"][1:]
        )
    }
    group_ids = _find_scalable_groups(graph_dict, convolutions)
    sources = sorted({node["inputs"][0][0] for node in convolutions.values()} & group_ids.keys())
    if not sources:
        return network
    probe = symbol_from_dict({**graph_dict, "heads": [[index, 0, 0] for index in sources]})
    arrays = {**network.arrays, "data": mx.nd.empty(calibration[:1].shape)}
    executor = probe.bind(mx.cpu(), arrays, aux_states=arrays, grad_req="null")
    peaks = [
        [np.abs(output.asnumpy()).max(axis=(0, 2, 3)) for output in executor.forward(data=image[None])]
        for image in calibration
    ]

    ranges: dict[int, np.ndarray] = {}
    for index, per_image in zip(sources, zip(*peaks)):
        relative_range = np.max(per_image, axis=0) / np.max(per_image, initial=1e-20)
        ranges[group_ids[index]] = np.maximum(
            relative_range, ranges.get(group_ids[index], _MIN_RELATIVE_RANGE)
        )
    # The square root splits the loss of precision between the feature map and the weights.
    gains = {
        index: round_up_mantissa(ranges[g] ** -0.5, bits=4) for index, g in group_ids.items() if g in ranges
    }

    weights = {}
    for index, node in convolutions.items():
        gain_in, gain_out = (gains.get(i, np.ones(1)) for i in (node["inputs"][0][0], index))
        factor = gain_out[:, None] / gain_in
        factor = factor.T if node["op"] == "Deconvolution" else factor
        for (source, *_), scale in zip(node["inputs"][1:], (factor[..., None, None], gain_out)):
            weights[nodes[source]["name"]] = network.arrays[nodes[source]["name"]].asnumpy() * scale
    return network.with_weights(weights)


def round_up_mantissa(values: np.ndarray | float, bits: int) -> np.ndarray:
    """Rounds up to `bits` significant bits, as the low bits of a measurement vary by machine."""
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.ceil(fraction * 2**bits), exponent - bits)


def _find_scalable_groups(graph_dict: dict, convolutions: Collection[int]) -> dict[int, int]:
    """Returns a group id for each node that only convolutions produce and consume. Groups share scales."""
    nodes = graph_dict["nodes"]
    group_ids = list(range(len(nodes)))
    fixed_nodes = {entry[0] for entry in graph_dict["heads"]}
    for index, node in enumerate(nodes):
        sources = [entry[0] for entry in node["inputs"][: 1 if node["op"] == "slice_like" else None]]
        if is_relu(node) or node["op"] in _SCALE_EQUIVARIANT_OPERATORS:
            merged_groups = {group_ids[source] for source in sources}
            group_ids = [index if group in merged_groups else group for group in group_ids]
        elif index not in convolutions:
            fixed_nodes.update([index, *sources])
    fixed_groups = {group_ids[index] for index in fixed_nodes}
    return {index: group for index, group in enumerate(group_ids) if group not in fixed_groups}
