"""Small graphs with random weights, and assertions that a rewritten graph is equivalent."""

from functools import cache

import numpy as np

from refinedet_gluon.backends.mxnet.runner import GraphRunner
from refinedet_gluon.graph.graph import Graph
from refinedet_gluon.runtime.framework import mx

get_variable = cache(mx.sym.var)
DATA = get_variable("data")


def make_random_images(*shape):
    return np.random.default_rng(0).integers(0, 256, shape).astype(np.float32)


def run_unoptimized(graph, images):
    """Runs `graph` without the runner's passes."""
    arrays = {**graph.arrays, "data": mx.nd.array(images)}
    outputs = mx.nd.CachedOp(graph.symbol)(*(arrays[name] for name in graph.symbol.list_inputs()))
    return [output.asnumpy() for output in (outputs if isinstance(outputs, list) else [outputs])]


def assert_same_outputs(rewritten, graph, images, max_error=np.inf):
    for actual, expected in zip(
        GraphRunner(rewritten, [mx.cpu()])(images), run_unoptimized(graph, images), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=min(max_error, 1e-4 * np.abs(expected).max()))


def assert_same_gradients(rewritten, graph, images):
    results = []
    for candidate in (graph, rewritten):
        arrays = {**candidate.arrays, "data": mx.nd.array(images)}
        gradients = {name: arrays[name].zeros_like() for name in graph.symbol.list_arguments()}
        executor = candidate.symbol.bind(mx.cpu(), arrays, gradients)
        (output,) = executor.forward(is_train=True)
        executor.backward(mx.nd.array(make_random_images(*output.shape)))
        results.append([array.asnumpy() for array in (output, *gradients.values())])
    for expected, actual in zip(*results, strict=True):
        assert expected.any()
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def add_conv3x3(x, name):
    return mx.sym.Convolution(x, get_variable(name), kernel=(3, 3), pad=(1, 1), num_filter=16, no_bias=True)


def add_relu(x):
    return mx.sym.Activation(x, act_type="relu")


def build_random_graph(symbol, images):
    rng, (arguments, _, auxiliaries) = np.random.default_rng(0), symbol.infer_shape(data=images.shape)
    weights = {
        name: rng.normal(size=shape) for name, shape in zip(symbol.list_arguments(), arguments, strict=True)
    }
    del weights["data"]
    weights.update(
        zip(symbol.list_auxiliary_states(), (rng.uniform(1, 2, shape) for shape in auxiliaries), strict=True)
    )
    return Graph(symbol, {}).with_weights(weights)


# Ways in which a backbone might combine 16-channel feature maps.
BRANCHES = {
    "residual": lambda x: add_conv3x3(x, "a") + x,
    "input residual": lambda x: add_conv3x3(x, "a") + DATA,
    "self add": lambda x: (y := add_conv3x3(x, "a")) + y,
    "reused addend": lambda x: add_relu(add_conv3x3(add_conv3x3(x, "a"), "b") + x) * x,
    "two sums": lambda x: (add_conv3x3(add_relu(x), "a") + x) * (add_conv3x3(add_relu(x), "b") + x),
    "sum after activation": lambda x: add_relu(add_conv3x3(x, "a")) + x,
    "leaky sum": lambda x: mx.sym.LeakyReLU(add_conv3x3(x, "a") + add_conv3x3(x, "b")),
    "clipped sum": lambda x: mx.sym.clip(add_conv3x3(x, "a") + add_conv3x3(x, "b"), 0, 600),
    "swish": lambda x: (y := add_conv3x3(x, "a")) * mx.sym.Activation(y, act_type="sigmoid"),
}
