"""The ARM's two heads as one convolution, for training in 16 bits.

A softmax of two logits depends only on their difference. With that alone, three anchors need 15 channels:
one padded block of 16 instead of one for each head. The loss and its gradients are unchanged.
"""

import re
from functools import partial

from refinedet_gluon.graph.graph import Graph
from refinedet_gluon.graph.rewriter import GraphRewriter, NodeOutput
from refinedet_gluon.runtime.framework import Symbol, mx

_HEAD_WEIGHT = re.compile(r"arm\.(loc|conf)\.(\d+)\.weight")


def merge_arm_heads(graph: Graph) -> Graph:
    """Returns a network whose ARM background logits are zero."""
    rewriter = GraphRewriter(graph)
    merged: dict[str, NodeOutput] = {}

    for node in rewriter:
        match = node["op"] == "Convolution" and _HEAD_WEIGHT.fullmatch(
            rewriter.get_node(node["inputs"][1])["name"]
        )
        if not match:
            continue
        head, level = match.groups()
        offset_channels = len(graph.arrays[f"arm.loc.{level}.weight"])
        channels = offset_channels + offset_channels // 4
        if level not in merged:
            weights = (
                rewriter.apply(partial(_stack_weights, f"{level}.{kind}")) for kind in ("weight", "bias")
            )
            merged[level] = rewriter.add_node(node, node["inputs"][0], *weights, num_filter=channels)
        begin, end = (0, offset_channels) if head == "loc" else (offset_channels, channels)
        head_output = rewriter.apply(partial(mx.sym.slice_axis, axis=1, begin=begin, end=end), merged[level])
        if head == "conf":
            rewriter.apply(_insert_background_logits, head_output)
    return rewriter.build_graph()


def _stack_weights(name: str) -> Symbol:
    """Maps the two heads' weights or biases called `name`, (4N, ...) and (2N, ...), to (5N, ...)."""
    pairs = mx.sym.var(f"arm.conf.{name}").reshape((-4, -1, 2, -2))
    background, foreground = (pairs.slice_axis(axis=1, begin=n, end=n + 1) for n in (0, 1))
    return mx.sym.concat(mx.sym.var(f"arm.loc.{name}"), (foreground - background).reshape((-3, -2)), dim=0)


def _insert_background_logits(margins: Symbol) -> Symbol:
    """Maps logit differences (B, N, H, W) to logits (B, 2N, H, W)."""
    margins = margins.expand_dims(axis=2)
    return mx.sym.concat(margins.zeros_like(), margins, dim=2).reshape((0, -3, 0, 0))
