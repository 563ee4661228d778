"""Every graph pass of the MXNet backend, in order. They change results only by rounding.

A graph goes through `PASSES` once for each stage that it reaches:

    inference   EXPORT, LOAD, BIND
    exporting   EXPORT, EXPORT_DETECTOR; then LOAD and BIND wherever this package runs the file
    training    TRAIN, TRAIN_BIND
"""

from __future__ import annotations

import inspect
from collections.abc import Collection, Mapping
from enum import Flag, auto
from functools import partial
from typing import Any, Callable, NamedTuple

from refinedet_gluon.backends.devices import is_gpu
from refinedet_gluon.backends.mxnet.cpu.arm_heads import merge_arm_heads
from refinedet_gluon.backends.mxnet.cpu.channel_equalization import equalize_channels
from refinedet_gluon.backends.mxnet.cpu.gradients import swap_relu_and_pooling, transpose_l2_norms
from refinedet_gluon.backends.mxnet.cpu.int8 import quantize_int8
from refinedet_gluon.backends.mxnet.cpu.max_pooling import replace_max_with_pooling
from refinedet_gluon.backends.mxnet.cpu.padding import pad_channels
from refinedet_gluon.backends.mxnet.cpu.score_threshold import add_threshold_input, zero_low_scores
from refinedet_gluon.backends.mxnet.cpu.self_add import replace_self_add_with_mul
from refinedet_gluon.backends.mxnet.cpu.serial_nms import replace_box_nms
from refinedet_gluon.backends.mxnet.cpu.upsampling import replace_deconvolutions
from refinedet_gluon.backends.mxnet.cpu.winograd_selection import select_winograd
from refinedet_gluon.graph.casts import insert_casts
from refinedet_gluon.graph.folding import fold_batch_norm, fold_constants, fold_division, remove_noop_slices
from refinedet_gluon.graph.graph import Graph, Shape
from refinedet_gluon.runtime.framework import Context, configure_gpu_kernels, silence_bind_logging


class Stage(Flag):
    EXPORT = auto()  # the network alone, for any machine
    EXPORT_DETECTOR = auto()  # the network and its post-processing, for any machine
    LOAD = auto()  # the same, for this machine
    BIND = auto()  # the same, for one input shape
    TRAIN = auto()  # the network alone
    TRAIN_BIND = auto()  # the network and its loss, for one input shape


class Target(NamedTuple):
    """What a graph is optimized for."""

    stage: Stage
    device: Context
    precision: str | None = None  # for EXPORT and TRAIN
    input_shapes: Mapping[str, Shape] = {}  # for every stage but LOAD
    memory_limit: int = 0  # in bytes, for BIND and TRAIN_BIND
    trainable_names: Collection[str] = ()  # for TRAIN_BIND
    calibration: Any = None  # images (N, 3, H, W), for int8


class Pass(NamedTuple):
    # Takes the graph and, by parameter name, any of `Target`'s fields, `data_shape` and `training`.
    rewrite: Callable[..., Graph]
    stages: Stage
    precisions: Collection[str] = ()  # empty means all
    cpu_only: bool = False


PASSES = (
    # Remove redundant operators.
    Pass(fold_batch_norm, Stage.EXPORT),
    Pass(fold_division, Stage.EXPORT),
    Pass(remove_noop_slices, Stage.EXPORT | Stage.TRAIN),
    # Prepare for oneDNN's bfloat16 and int8 kernels.
    Pass(merge_arm_heads, Stage.TRAIN, ["bf16"]),
    Pass(replace_self_add_with_mul, Stage.EXPORT, ["int8"]),
    Pass(equalize_channels, Stage.EXPORT, ["int8"]),
    Pass(pad_channels, Stage.EXPORT | Stage.TRAIN, ["bf16"]),
    Pass(partial(pad_channels, pad_inputs=False), Stage.EXPORT, ["int8"]),
    Pass(replace_deconvolutions, Stage.EXPORT | Stage.TRAIN, ["bf16", "int8"]),
    # Lower the precision.
    Pass(insert_casts, Stage.EXPORT | Stage.TRAIN, ["bf16", "fp16"]),
    Pass(fold_constants, Stage.EXPORT, ["int8"]),
    Pass(quantize_int8, Stage.EXPORT, ["int8"]),
    # Speed up post-processing.
    Pass(zero_low_scores, Stage.EXPORT_DETECTOR | Stage.LOAD, cpu_only=True),
    Pass(add_threshold_input, Stage.LOAD, cpu_only=True),
    Pass(replace_max_with_pooling, Stage.EXPORT_DETECTOR | Stage.BIND, cpu_only=True),
    Pass(replace_box_nms, Stage.LOAD, cpu_only=True),
    # Adapt the network to MXNet's CPU kernels.
    Pass(replace_self_add_with_mul, Stage.LOAD, cpu_only=True),
    Pass(swap_relu_and_pooling, Stage.TRAIN_BIND, cpu_only=True),
    Pass(transpose_l2_norms, Stage.TRAIN_BIND, cpu_only=True),
    Pass(select_winograd, Stage.BIND | Stage.TRAIN_BIND, cpu_only=True),
    # Precompute what the passes above do to the weights.
    Pass(fold_constants, Stage.LOAD | Stage.BIND),
)


def apply_passes(graph: Graph, target: Target) -> Graph:
    """Applies the passes that match `target`'s stage, precision and device."""
    silence_bind_logging()
    if is_gpu(target.device):
        configure_gpu_kernels()
    arguments = {
        **target._asdict(),
        "data_shape": target.input_shapes.get("data"),
        "training": target.stage in Stage.TRAIN | Stage.TRAIN_BIND,
    }
    for rewrite, stages, precisions, cpu_only in PASSES:
        matches_precision = not precisions or target.precision in precisions
        if target.stage in stages and matches_precision and not (cpu_only and is_gpu(target.device)):
            names = inspect.signature(rewrite).parameters.keys() & arguments.keys()
            graph = rewrite(graph, **{name: arguments[name] for name in names})
    return graph
