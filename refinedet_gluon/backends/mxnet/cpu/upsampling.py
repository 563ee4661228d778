"""The TCBs' deconvolutions as convolutions, which MXNet can run in bfloat16 and int8."""

from __future__ import annotations

from refinedet_gluon.graph.graph import Graph, Node
from refinedet_gluon.graph.rewriter import replace_nodes
from refinedet_gluon.runtime.framework import Symbol, mx

_2X_ATTRIBUTES = {
    "kernel": "(2, 2)",
    "stride": "(2, 2)",
    "pad": "(0, 0)",
    "dilate": "(1, 1)",
    "num_group": "1",
}


def is_2x_deconvolution(node: Node) -> bool:
    return (
        node["op"] == "Deconvolution"
        and _2X_ATTRIBUTES.items() <= node["attrs"].items()
        and node["attrs"].get("adj", "(0, 0)") == "(0, 0)"
    )


def replace_deconvolutions(graph: Graph) -> Graph:
    """A 2x2 deconvolution of stride 2 is a 1x1 convolution to 4C channels, followed by a pixel shuffle."""
    return replace_nodes(graph, is_2x_deconvolution, _build_upsampling)


def _build_upsampling(
    attributes: dict[str, str], x: Symbol, weight: Symbol, bias: Symbol | None = None
) -> Symbol:
    channels = int(attributes["num_filter"])
    x = mx.sym.Convolution(
        x,
        weight.transpose((1, 2, 3, 0)).reshape((4 * channels, -1, 1, 1)),
        None if bias is None else bias.repeat(repeats=4),
        no_bias=bias is None,
        num_filter=4 * channels,
        **{**_2X_ATTRIBUTES, "kernel": (1, 1), "stride": (1, 1)},
    )
    # `depth_to_space` takes fifteen times as long as two transposes of four axes.
    x = x.reshape((-3, 0, 0)).reshape((-4, -1, 2, 0, 0))  # (2BC, 2, H, W)
    x = x.transpose((0, 2, 3, 1)).reshape((-4, -1, 2, 0, -3))  # (BC, 2, H, 2W)
    return x.transpose((0, 2, 1, 3)).reshape((-4, -1, channels, -3, 0))  # (B, C, 2H, 2W)
