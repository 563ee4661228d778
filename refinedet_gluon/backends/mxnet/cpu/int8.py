"""Quantizing convolutions to int8, for CPUs."""

import numpy as np

from refinedet_gluon.backends.mxnet.cpu.channel_equalization import round_up_mantissa
from refinedet_gluon.graph.graph import Graph, symbol_from_dict, symbol_to_dict
from refinedet_gluon.runtime.cpu import has_vnni
from refinedet_gluon.runtime.framework import Symbol, mx


def quantize_int8(network: Graph, calibration: np.ndarray) -> Graph:
    """Quantizes the convolutions, with ranges measured on the RGB images `calibration` (N, 3, H, W).

    Pass the network alone and add the post-processing afterwards, so that boxes and class ids stay exact.
    """
    nodes = symbol_to_dict(network.symbol)["nodes"]
    weight_names = [nodes[node["inputs"][1][0]]["name"] for node in nodes if node["op"] == "Convolution"]
    rounded = {
        name: mx.nd.array(round_preserving_kernel_sum(network.arrays[name].asnumpy()))
        for name in weight_names
    }
    arrays, auxiliary_names = {**network.arrays, **rounded}, network.symbol.list_auxiliary_states()
    batches = mx.io.NDArrayIter(calibration.astype(np.float32), batch_size=1)
    symbol, arguments, auxiliaries = mx.contrib.quantization.quantize_model_mkldnn(
        network.symbol,
        {name: array for name, array in arrays.items() if name not in auxiliary_names},
        {name: arrays[name] for name in auxiliary_names},
        label_names=None,
        excluded_op_names=["elemwise_mul"],  # as in swish; its int8 form fails on unsigned inputs
        calib_mode="naive",
        calib_data=batches,
        quantized_dtype="auto",
        quantize_mode="smart",  # "full" would also quantize the concatenation of the outputs
        quantize_granularity="channel-wise",
    )
    # Without VNNI, oneDNN drops one bit of the weights that read a signed input, to prevent overflow.
    seven_bit_names = () if has_vnni() else _find_weights_with_signed_input(symbol)
    return Graph(_adjust_calibration_ranges(symbol), {**arguments, **auxiliaries}).with_weights(
        {
            name: round_preserving_kernel_sum(network.arrays[name].asnumpy(), levels=127 / 2)
            for name in seven_bit_names
        }
    )


def _find_signed_nodes(symbol: Symbol) -> set[int]:
    internals = symbol.get_internals()
    types = zip(symbol_to_dict(internals)["heads"], internals.infer_type(data=np.float32)[1])
    return {node for (node, *_), dtype in types if dtype == np.int8}


def _find_weights_with_signed_input(symbol: Symbol) -> list[str]:
    nodes, signed_nodes = symbol_to_dict(symbol)["nodes"], _find_signed_nodes(symbol)
    layers = (node["inputs"] for node in nodes if node["op"] == "_sg_mkldnn_conv")
    return [nodes[weight[0]]["name"] for data, weight, *_ in layers if data[0] in signed_nodes]


def _adjust_calibration_ranges(symbol: Symbol) -> Symbol:
    """Makes the calibrated ranges the same on every machine, and widens those that MXNet would saturate."""
    graph_dict, signed_nodes = symbol_to_dict(symbol), _find_signed_nodes(symbol)
    for node in graph_dict["nodes"]:
        attributes = node.get("attrs", {})
        # A fused convolution, sum and ReLU is scaled for 255 levels, but written over its addend: if that is
        # signed, everything above level 127 is lost. The addend comes before the four range inputs.
        saturates = "with_postsum_act" in attributes and node["inputs"][-5][0] in signed_nodes
        for name in ("min_calib_range", "max_calib_range"):
            if limit := float(attributes.get(name, 0)):
                attributes[name] = str(
                    np.sign(limit) * round_up_mantissa(abs(limit), bits=6) * (255 / 127 if saturates else 1)
                )
    return symbol_from_dict(graph_dict)


def round_preserving_kernel_sum(weight: np.ndarray, levels: float = 127) -> np.ndarray:
    """Rounds weights (out, in, h, w) to the int8 grid so that each h x w kernel keeps its sum.

    Adjacent pixels are correlated, so rounding errors that cancel within a kernel barely affect the output.
    """
    step = np.maximum(np.abs(weight).max(axis=(1, 2, 3), keepdims=True), 1e-20) / levels
    scaled = (weight / step).reshape(*weight.shape[:2], -1)
    nearest = np.rint(scaled)
    residual = np.rint((scaled - nearest).sum(axis=2, keepdims=True))
    # The taps that are closest to rounding the other way absorb the residual.
    rank = np.argsort(np.argsort(np.sign(residual) * (nearest - scaled), axis=2), axis=2)
    corrected = np.clip(nearest + np.sign(residual) * (rank < np.abs(residual)), -levels, levels)
    # MXNet derives the step from each filter's largest weight, so that one must not change.
    return np.where(np.abs(scaled) > levels - 1e-3, scaled, corrected).reshape(weight.shape) * step
