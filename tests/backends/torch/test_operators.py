"""Each operator matches MXNet, forward and backward, on the inputs that it gets in real graphs."""

import json

import numpy as np
import pytest
from support import SHAPES

from refinedet_gluon import DetectionLoss, Postprocess
from refinedet_gluon.backends.mxnet.cpu.upsampling import replace_deconvolutions
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.graph.graph import Graph, symbol_from_dict, symbol_to_dict
from refinedet_gluon.models.distillation_loss import DistillationLoss
from refinedet_gluon.runtime.framework import mx
from refinedet_gluon.training.distillation import attach_teacher
from refinedet_gluon.weights.initialization import initialize_model

torch = pytest.importorskip("torch")
from refinedet_gluon.backends.torch.operators import OPERATORS  # noqa: E402
from refinedet_gluon.backends.torch.translate import TranslatedGraph  # noqa: E402

CPU = torch.device("cpu")
ORDERING_OPERATORS = {"topk", "sort", "argmax", "Pooling", "_contrib_bipartite_matching"}
NON_DIFFERENTIABLE_OPERATORS = {
    *(ORDERING_OPERATORS - {"Pooling"}),
    "_contrib_box_nms",
    "_contrib_arange_like",
    "_ones",
    "_zeros",
    "_arange",
    "Cast",
}


def capture_node_inputs(graph, inputs):
    """Returns each operator node of `graph` with its input arrays in a forward pass."""
    internals = graph.symbol.get_internals()
    arrays = {**graph.arrays, **{name: mx.nd.array(value) for name, value in inputs.items()}}
    outputs = mx.nd.CachedOp(mx.sym.Group([mx.sym.identity(s) for s in internals]))(
        *(arrays[n] for n in internals.list_inputs())
    )
    graph_dict = symbol_to_dict(internals)
    values = {
        tuple(head[:2]): output.asnumpy() for head, output in zip(graph_dict["heads"], outputs, strict=True)
    }
    return [
        (node, [values[tuple(entry[:2])] for entry in node["inputs"]])
        for node in graph_dict["nodes"]
        if node["op"] != "null"
    ]


@pytest.fixture(scope="module")
def examples(resnet, vgg, make_test_batch):
    batch, examples_by_operator = make_test_batch(2), {}
    inputs = {"data": batch.images, "boxes": batch.boxes, "labels": batch.labels}
    mobilenet = initialize_model(ModelSpec("mobilenetv2", (64, 64), SHAPES), None)
    graphs = [
        model.build_graph().append_block(DetectionLoss(model.spec, max_num_boxes=8), "boxes", "labels")
        for model in (resnet, vgg, mobilenet)
    ]
    graphs += [
        resnet.build_graph().append_block(Postprocess(spec))
        for spec in (resnet.spec, resnet.spec.apply_overrides(per_class=True, candidates=30, vote=0.5))
    ]
    distilled, adapter_weights = attach_teacher(resnet.build_graph(), resnet, resnet)
    loss = DistillationLoss(resnet.spec, box_weight=3)
    graphs.append(distilled.with_weights(adapter_weights).append_block(loss, "boxes", "labels"))
    graphs.append(
        Graph(
            mx.sym.amp_cast(
                mx.sym.ones_like(mx.sym.var("boxes")) * 0.3 + mx.sym.zeros((2, 8, 4)), dtype="float16"
            ),
            {},
        )
    )
    graphs.append(replace_deconvolutions(resnet.build_graph()))
    graphs.append(Graph(mx.sym.ones((2, 8, 4)) * mx.sym.sigmoid(mx.sym.var("boxes")), {}))  # in older exports
    for graph in graphs:
        for node, arrays in capture_node_inputs(graph, inputs):
            attributes = {
                name: value for name, value in node.get("attrs", {}).items() if name != "num_filter"
            }
            examples_by_operator.setdefault(node["op"], {}).setdefault(json.dumps(attributes), (node, arrays))
    return examples_by_operator


@pytest.mark.parametrize("name", OPERATORS)
def test_operator_outputs_and_gradients_match_mxnet(examples, name):
    rng = np.random.default_rng(0)
    for node, arrays in examples[name].values():
        if name in ORDERING_OPERATORS or name.endswith(("maximum", "minimum", "imum_scalar", "clip", "max")):
            # Real inputs have ties, which the frameworks break differently.
            arrays = [rng.normal(0.5, 3, array.shape).astype(np.float32) for array in arrays]
        variables = [{"op": "null", "name": f"x{n}", "inputs": []} for n in range(len(arrays))]
        single_node = {**node, "inputs": [[n, 0, 0] for n in range(len(arrays))]}
        output_count = int(
            node.get("attrs", {}).get("num_outputs", 1 + (name.endswith("matching") or "both" in str(node)))
        )
        heads = [[len(arrays), output, 0] for output in range(output_count)]
        symbol = symbol_from_dict(
            {"nodes": [*variables, single_node], "heads": heads, "attrs": {"mxnet_version": ["int", 10901]}}
        )

        mxnet_inputs = [mx.nd.array(array, dtype=array.dtype) for array in arrays]
        torch_inputs = [torch.tensor(array) for array in arrays]
        has_gradient = name not in NON_DIFFERENTIABLE_OPERATORS and all(
            array.dtype == np.float32 for array in arrays[:1]
        )
        gradient_indices = [
            n
            for n in range(min(len(arrays), {"BatchNorm": 3, "take": 1, "pick": 1}.get(name, 9)))
            if has_gradient
        ]
        for n in gradient_indices:
            mxnet_inputs[n].attach_grad()
            torch_inputs[n].requires_grad_()
        with mx.autograd.record():
            expected = mx.nd.CachedOp(symbol)(*mxnet_inputs) if arrays else symbol.eval()
        expected = expected if isinstance(expected, list) else [expected]
        outputs = TranslatedGraph(Graph(symbol, {}), CPU, training=True)(
            {f"x{n}": tensor for n, tensor in enumerate(torch_inputs)}
        )
        for result, value in zip(outputs, expected, strict=True):
            assert result.detach().numpy().dtype == value.dtype
            np.testing.assert_allclose(result.detach().numpy(), value.asnumpy(), rtol=1e-3, atol=1e-3)
        if gradient_indices:
            weights = [rng.normal(size=value.shape).astype(value.dtype) for value in expected]
            mx.autograd.backward(expected, [mx.nd.array(weight, dtype=weight.dtype) for weight in weights])
            if outputs[0].requires_grad:
                torch.autograd.backward(outputs, [torch.tensor(weight) for weight in weights])
            for n in gradient_indices:
                expected_gradient = mxnet_inputs[n].grad.asnumpy()
                gradient = (
                    np.zeros_like(expected_gradient)
                    if torch_inputs[n].grad is None
                    else torch_inputs[n].grad.numpy()
                )
                np.testing.assert_allclose(
                    gradient, expected_gradient, atol=1e-3 * max(1, np.abs(expected_gradient).max())
                )
