"""Prints the name of every operator that training executes. The profiler needs a process of its own."""

import json
import os
import tempfile

import numpy as np

os.environ["MXNET_EXEC_BULK_EXEC_TRAIN"] = "0"  # otherwise adjacent operators are reported under one name

from training_steps import run_steps

from refinedet_gluon.backends.mxnet import backend, passes
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.data.batches import Batch
from refinedet_gluon.graph.casts import DTYPES
from refinedet_gluon.runtime.framework import mx
from refinedet_gluon.weights.initialization import initialize_model
from refinedet_gluon.weights.model_file import write_model

passes.is_gpu = backend.is_gpu = lambda device: True  # so that a step gets a GPU's passes and update
DTYPES["fp16"] = "float32"  # the same casts, to a type that a CPU can convolve
batch = Batch(
    np.zeros((2, 3, 72, 72), np.uint8), np.zeros((2, 8, 4), np.float32), np.zeros((2, 8), np.float32)
)
# The profiler deletes any file at its output path.
scratch = tempfile.TemporaryDirectory()
mx.profiler.set_config(profile_imperative=True, aggregate_stats=True, filename=f"{scratch.name}/profile.json")
mx.profiler.set_state("run")
for network, optimizer in (("vgg16", "sgd"), ("resnet18", "adamw"), ("mobilenetv2", "adamw")):
    model = initialize_model(ModelSpec(network, (72, 72), ("a",)), None)
    run_steps(model, [batch], recipe="finetune", optimizer=optimizer, accumulate=2, precision="fp16")
    mx.nd.waitall()
write_model(teacher_path := f"{scratch.name}/teacher.params", model)
run_steps(model, [batch], recipe="finetune", loss="aligned", teacher=teacher_path)
mx.nd.waitall()
names = json.loads(mx.profiler.dumps(format="json"))["Time"]["operator"]
engine_tasks = ("Delete", "SetValue", "SetupExec", "Copy", "SyncCopy", "Resource", "WaitFor")
print(*(name for name in names if not name.startswith(engine_tasks)))
