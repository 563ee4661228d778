"""What can be known about the GPU path without a GPU."""

import gc
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, SHAPES, compute_relative_error, write_file
from training_steps import compute_update, create_step, create_test_backend, run_steps

from refinedet_gluon.backends.mxnet import passes, transfers
from refinedet_gluon.backends.mxnet.loss_scaling import LossScaler
from refinedet_gluon.config.choices import NETWORKS
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.config.overrides import resolve_settings
from refinedet_gluon.data.batches import get_padded_box_count
from refinedet_gluon.graph.graph import symbol_to_dict
from refinedet_gluon.graph.model import Model, infer_weight_shapes
from refinedet_gluon.models.aligned_loss import AlignedLoss
from refinedet_gluon.models.postprocess import Postprocess
from refinedet_gluon.runtime.framework import mx
from refinedet_gluon.training.graph_builder import build_training_graph

SPECS = [ModelSpec(network, (100, 100), SHAPES) for network in NETWORKS] + [
    ModelSpec.from_name("ssd_300_vgg16", SHAPES)
]
# Every way to read an array, or wait for one, ends in one of these.
WAITS = ("MXNDArraySyncCopyToCPU", "MXNDArrayWaitToRead", "MXNDArrayWaitToWrite", "MXNDArrayWaitAll")
# Operator, then the types that its first input takes. Each was looked up in MXNet 1.9.1's source and has an
# FCompute<gpu> that accepts them. Look a new one up there before you add it.
KERNELS = dict(
    line.split(maxsplit=1)
    for line in (ROOT / "tests/backends/mxnet/gpu_kernels.txt").read_text().splitlines()
)


def build_step_symbols(spec, precision):
    model = Model(
        spec, {name: np.empty(shape, np.float32) for name, shape in infer_weight_shapes(spec).items()}
    )
    graph, *_ = build_training_graph(
        model, resolve_settings({"loss": "multibox"}), create_test_backend(precision)
    )
    variants = (spec, spec.apply_overrides(per_class=True, candidates=1, vote=0.7))
    graphs = [
        graph.build_step_graph(8),
        graph.build_step_graph(256),
        graph.network.append_block(AlignedLoss(spec, box_weight=1, class_weight=3), "boxes", "labels"),
        *(graph.network.append_block(Postprocess(variant)) for variant in variants),
    ]
    return [graph.symbol for graph in graphs]


def infer_first_input_types(symbol):
    """By type inference: each operator, with the type of its first input."""
    internals, nodes = symbol.get_internals(), symbol_to_dict(symbol)["nodes"]
    types = internals.infer_type(**dict.fromkeys(symbol.list_inputs(), np.float32))[1]
    by_entry = {
        tuple(head[:2]): np.dtype(dtype).name
        for head, dtype in zip(symbol_to_dict(internals)["heads"], types, strict=True)
    }
    return {
        (node["op"], by_entry[tuple(node["inputs"][0][:2])] if node["inputs"] else "float32")
        for node in nodes
        if node["op"] != "null"
    }


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.name)
def test_every_operator_has_a_gpu_kernel_and_only_layers_use_float16(spec):
    for precision in ("fp32", "fp16"):
        for symbol in build_step_symbols(spec, precision):
            operator_types = infer_first_input_types(symbol)
            assert not {(name, dtype) for name, dtype in operator_types if dtype not in KERNELS.get(name, "")}
            half_operators = {name for name, dtype in operator_types if dtype == "float16"}
            assert half_operators <= {
                "Convolution",
                "Activation",
                "BatchNorm",
                "Pooling",
                "elemwise_add",
                "amp_cast",
            }
            assert (("Convolution", "float32") in operator_types) == (precision == "fp32")
            assert set(symbol.infer_type(**dict.fromkeys(symbol.list_inputs(), np.float32))[1]) == {
                np.float32
            }


@pytest.fixture
def scaled_loss(monkeypatch):
    """Keeps the graph in float32 under fp16, since a CPU cannot run float16."""
    monkeypatch.setattr(passes, "PASSES", [p for p in passes.PASSES if p.rewrite is not passes.insert_casts])


def test_every_operator_that_a_step_executes_has_a_gpu_kernel():
    """The profiler also sees the backward pass and the optimizer."""
    completed_process = subprocess.run(
        [sys.executable, ROOT / "tests/backends/mxnet/profile_step.py"],
        capture_output=True,
        text=True,
        check=True,
        env={**os.environ, "PYTHONPATH": f"{ROOT}:{ROOT}/tests"},
    )
    executed = set(completed_process.stdout.split())
    assert {"_backward_Convolution", "sgd_update", "multi_all_finite"} <= executed and not executed - set(
        KERNELS
    )


@pytest.fixture
def record_calls(monkeypatch):
    """Starts a list of the calls to these functions of MXNet's library."""

    def start_recording(*names):
        gc.collect()  # so that no earlier test's store is among them
        calls = []
        for name in names:
            original = getattr(mx.base._LIB, name)
            monkeypatch.setattr(
                mx.base._LIB,
                name,
                lambda *arguments, name=name, original=original: calls.append(name) or original(*arguments),
            )
        return calls

    return start_recording


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_step_never_waits_for_the_host(
    resnet, make_test_batch, record_calls, scaled_loss, monkeypatch, precision
):
    monkeypatch.setattr("refinedet_gluon.backends.mxnet.backend.is_gpu", lambda device: True)  # a GPU's AdamW
    step = create_step(resnet, recipe="finetune", accumulate=2, precision=precision, gpus="cpu0,cpu1")
    batch, waits = make_test_batch(4), record_calls(*WAITS)
    read_outputs = [step(batch, 1e-4, iteration) for iteration in range(2)]
    assert waits == []
    assert np.isfinite(read_outputs[1]().loss_sums).all() and waits


def test_uploads_reuse_one_pinned_buffer_without_changing_earlier_ones(monkeypatch):
    contexts = []
    monkeypatch.setattr(transfers, "is_gpu", lambda device: True)
    monkeypatch.setattr(mx, "cpu_pinned", lambda index: contexts.append(index) or mx.cpu(1))
    upload_array = transfers.make_uploader(mx.cpu())
    uploads = [upload_array(np.full((3, 4), value, np.float32)) for value in range(20)]
    assert [array.asnumpy().mean() for array in uploads] == list(range(20)) and contexts == [0]


def test_copies_between_views_and_an_array_in_a_blocked_layout_are_exact():
    def reorder_weight():  # outside training, oneDNN converts the weight's own storage
        mx.nd.Convolution(mx.nd.ones((1, 16, 8, 8)), weight, kernel=(3, 3), num_filter=16, no_bias=True)
        mx.nd.waitall()

    weight, values = mx.nd.zeros((16, 16, 3, 3)), np.arange(4611, dtype=np.float32)
    buffer = mx.nd.array(values)
    source, target = (buffer[start : start + 2304].reshape(weight.shape) for start in (3, 2307))
    reorder_weight()
    transfers.copy_arrays([source], [weight])
    reorder_weight()
    transfers.copy_arrays([weight], [target])
    np.testing.assert_array_equal(buffer.asnumpy(), np.concatenate([values[:2307], values[3:2307]]))


def test_the_store_outlives_its_queued_reductions(resnet, make_test_batch, record_calls):
    """MXNet would run them on freed memory, and intermittently crash."""
    step = run_steps(resnet, [make_test_batch(4)], gpus="cpu0,cpu1")
    calls = record_calls(*WAITS, "MXKVStoreFree")
    del step
    gc.collect()
    assert calls[0] in WAITS and calls.index("MXKVStoreFree") == len(calls) - 1


def test_label_padding_holds_every_box_in_a_logarithmic_number_of_shapes():
    """Each shape compiles its own graph."""
    box_counts = np.arange(8, 2049)
    padded_counts = np.array([get_padded_box_count(count) for count in box_counts])
    assert (box_counts <= padded_counts).all() and (padded_counts < 2 * box_counts).all()
    assert len(set(padded_counts)) <= 2 * np.log2(box_counts.max())


def test_loss_scaling_changes_nothing_while_gradients_are_finite(resnet, make_test_batch, scaled_loss):
    batches = [make_test_batch(4)]
    updates = (compute_update(resnet, batches, 0.1, clip_norm=1, precision=p) for p in ("fp16", "fp32"))
    assert compute_relative_error(*updates) < 1e-4


def test_loss_scale_is_checkpointed(small_model, scaled_loss):
    arrays = {"loss_scale": np.float32([32]), "good_steps": np.float32([7])}
    restored = create_step(small_model, precision="fp16", arrays=arrays).get_arrays()
    assert {name: restored[name] for name in arrays} == arrays


@pytest.mark.parametrize(
    ("value", "finite_step_count", "expected_gradient", "expected_scale"),
    [(np.inf, 1999, 0, 4), (np.nan, 0, 0, 4), (40, 1998, 5, 8), (40, 1999, 5, 16)],
)
def test_loss_scale_halves_on_overflow_and_doubles_after_2000_finite_steps(
    value, finite_step_count, expected_gradient, expected_scale
):
    scaler = LossScaler(mx.cpu(), {"loss_scale": [8], "good_steps": [finite_step_count]})
    gradients = scaler.unscale([mx.nd.array([40, 40]), mx.nd.array([40, value, 40])])
    assert [gradient.asnumpy().tolist() for gradient in gradients] == [
        [expected_gradient] * n for n in (2, 3)
    ]
    assert scaler.scale.asscalar() == expected_scale


DRIVER = """
#include <string.h>
int cuInit(int flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, device ? "H100" : "V100"); return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { *value = attribute == 76 ? 0 : device ? 9 : 7; return 0; }
"""


@pytest.mark.skipif(
    not shutil.which("gcc") or mx.runtime.Features().is_enabled("CUDA"), reason="needs gcc and the CPU wheel"
)
def test_unsupported_gpus_are_diagnosed(script, tmp_path):
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-o", "libcuda.so.1", write_file("driver.c", DRIVER)], check=True
    )
    environment = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": str(ROOT)}
    for index, words in ((0, "CPU wheel"), (1, "--engine torch"), (2, "there are 2 GPUs")):
        script("demo.py", "--gpus", index, env=environment).assert_error(f"--gpus {index}", words)
    completed_process = subprocess.run(
        [sys.executable, "-m", "refinedet_gluon", "doctor"], env=environment, capture_output=True, text=True
    )
    assert (
        completed_process.returncode == 1
        and "problem: gpu 0" in completed_process.stdout
        and "H100, compute capability 9.0" in completed_process.stdout
    )


def test_the_doctor_lists_the_precisions(refinedet):
    assert "cpu: precisions" in refinedet("doctor").out
