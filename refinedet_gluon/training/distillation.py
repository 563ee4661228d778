"""Joins a frozen teacher to the network that is being trained."""

from itertools import zip_longest

import numpy as np

from refinedet_gluon.boxes.anchor_grid import build_anchor_grid
from refinedet_gluon.config.model_spec import ModelSpec, format_size
from refinedet_gluon.graph.folding import fold_batch_norm
from refinedet_gluon.graph.graph import Graph, symbol_from_dict, symbol_to_dict
from refinedet_gluon.graph.model import Model
from refinedet_gluon.runtime.errors import InputError, format_option
from refinedet_gluon.runtime.framework import Symbol, mx
from refinedet_gluon.weights.model_file import read_model

_TEACHER_PREFIX = "teacher."


def read_teacher(path: str, student: ModelSpec) -> Model:
    """Reads the model at the student's input size. Raises `InputError` if their outputs do not correspond."""
    try:
        teacher = read_model(path)
    except InputError as error:  # a resumed run takes the path from its settings, so name the option
        raise InputError(f"{format_option('teacher')} {error}") from None
    if not (teacher.spec.detector_config.has_arm and student.detector_config.has_arm):
        raise InputError(
            f"{format_option('teacher', path)}: both the teacher and the student must be refinedet"
        )
    teacher = teacher.apply_overrides(size=format_size(student.size_hw))
    spec = teacher.spec
    if spec.classes != student.classes:
        pairs = zip_longest(spec.classes, student.classes)
        actual, expected = next(pair for pair in pairs if pair[0] != pair[1])
        raise InputError(
            f"{path}: its classes differ from the data's, with {actual!r} in place of {expected!r}; "
            f"train the {format_option('teacher')} on this data"
        )
    if spec.two_step != student.two_step or not np.array_equal(
        build_anchor_grid(spec), build_anchor_grid(student)
    ):
        raise InputError(
            f"{path}: its anchors or {format_option('two_step')} differ from this run's; use the teacher's"
        )
    return teacher


def attach_teacher(network: Graph, student: Model, teacher: Model) -> tuple[Graph, dict[str, np.ndarray]]:
    """Returns a graph with the inputs of `DistillationLoss` as outputs, and the adapters' initial weights.

    An adapter is a 1x1 convolution from one of the student's ODM input maps to the teacher's channel count.
    Adapters are trained and checkpointed, but are not part of the model.
    """
    frozen = fold_batch_norm(teacher.build_graph())
    outputs, raw_output_count = list(_add_feature_outputs(network.symbol)), len(network.symbol)
    adapted_features, adapter_weights = [], {}
    for level, features in enumerate(outputs[raw_output_count:]):
        channels = [model.weights[f"odm.conf.{level}.weight"].shape[1] for model in (teacher, student)]
        weights = {
            f"adapter.{level}.weight": np.zeros((*channels, 1, 1), np.float32),
            f"adapter.{level}.bias": np.zeros(channels[0], np.float32),
        }
        pointwise = {"kernel": (1, 1), "stride": (1, 1), "pad": (0, 0), "dilate": (1, 1), "num_group": 1}
        inputs = (features, *map(mx.sym.var, weights))
        adapted_features.append(mx.sym.Convolution(*inputs, num_filter=channels[0], **pointwise))
        adapter_weights.update(weights)

    teacher_symbol = _prefix_node_names(_add_feature_outputs(frozen.symbol))
    teacher_symbol._compose(data=outputs[0].get_internals()["data"])
    arrays = {_TEACHER_PREFIX + name: array for name, array in frozen.arrays.items()}
    symbol = mx.sym.Group([*outputs[:raw_output_count], *adapted_features, *teacher_symbol])
    return Graph(symbol, {**network.arrays, **arrays}).with_weights(adapter_weights), adapter_weights


def _add_feature_outputs(symbol: Symbol) -> Symbol:
    """Appends the input feature maps of the ODM's heads, finest first, to the symbol's outputs."""
    graph_dict = symbol_to_dict(symbol)
    nodes = graph_dict["nodes"]
    graph_dict["heads"] += [
        node["inputs"][0]
        for node in nodes
        if node["op"] == "Convolution" and nodes[node["inputs"][1][0]]["name"].startswith("odm.conf.")
    ]
    return symbol_from_dict(graph_dict)


def _prefix_node_names(symbol: Symbol) -> Symbol:
    """Renames every node but `data`, since the student has variables of the same names."""
    graph_dict = symbol_to_dict(symbol)
    for node in graph_dict["nodes"]:
        if node["name"] != "data":
            node["name"] = _TEACHER_PREFIX + node["name"]
    return symbol_from_dict(graph_dict)
