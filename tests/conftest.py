import ctypes
import gc
import runpy
import subprocess
import sys
import time
from typing import NamedTuple

import pytest
from environment import ROOT
from support import PLUGIN, SHAPES, SHARED, make_scenes, write_voc

from refinedet_gluon.cli.main import run
from refinedet_gluon.config.class_names import VOC_CLASSES
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.data.augment.transform import Augmentation
from refinedet_gluon.data.batches import make_batch, sample_batch_requests
from refinedet_gluon.data.dataset import DataSource
from refinedet_gluon.graph.model import Model, infer_weight_shapes
from refinedet_gluon.weights.imagenet import read_safetensors
from refinedet_gluon.weights.initialization import initialize_model, remap_class_weights
from refinedet_gluon.weights.model_file import read_model, validate_state_dict, write_model


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    def assert_success(self):
        assert self.status == 0, self.err
        return self.out

    def assert_error(self, *words, status=2):
        """Asserts that stderr is one line that contains all of `words`."""
        assert self.status == status, self.out + self.err
        assert len(self.err.splitlines()) == 1, self.err
        assert all(str(word) in self.err for word in words), self.err


@pytest.fixture(autouse=True)
def _change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _release_memory():
    """The commands tell glibc to keep freed memory, so each parallel worker would grow to over 10 GB."""
    start = time.monotonic()
    yield
    if time.monotonic() - start > 2:  # short tests allocate little, and collecting would dominate them
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)


@pytest.fixture
def refinedet(capsys):
    """Runs a command in this process."""

    def run_command(*arguments):
        capsys.readouterr()
        return CommandResult(run([str(argument) for argument in arguments]), *capsys.readouterr())

    return run_command


@pytest.fixture
def script():
    """Runs one of the top-level scripts in a new process."""

    def run_command(name, *arguments, **options):
        command = [sys.executable, ROOT / name, *map(str, arguments)]
        process = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
        return CommandResult(process.returncode, process.stdout, process.stderr)

    return run_command


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "weights").is_dir():
        pytest.skip("the reference weights and data are not beside this checkout")
    return SHARED


@pytest.fixture(scope="session")
def reference_models(shared, tmp_path_factory):
    """The two independently trained detectors, as model files."""
    paths = {}
    for network in ("resnet18", "vgg16"):
        spec = ModelSpec(network, (320, 320), VOC_CLASSES)
        source = shared / "weights" / f"refinedet320_{network}_voc07.safetensors"
        paths[network] = tmp_path_factory.mktemp("reference") / f"{network}.params"
        write_model(
            paths[network],
            Model(
                spec, validate_state_dict(source, read_safetensors(str(source)), infer_weight_shapes(spec))
            ),
        )
    return paths


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A small VOC data set of generated shapes."""
    splits = {"train": make_scenes(12, seed=1), "val": make_scenes(4, seed=2)}
    return write_voc(tmp_path_factory.mktemp("shapes"), splits)


@pytest.fixture(scope="session")
def vgg():
    return initialize_model(ModelSpec("vgg16", (64, 64), SHAPES), None, small_head_init=False)


@pytest.fixture(scope="session")
def resnet():
    return remap_class_weights(read_model(), ModelSpec("resnet18", (64, 64), SHAPES))


@pytest.fixture(scope="session")
def small_model():
    """The initial weights of a run with the `STEADY` flags."""
    runpy.run_path(str(PLUGIN[1]))
    return initialize_model(ModelSpec("small", (64, 64), SHAPES), None, small_head_init=False)


@pytest.fixture(scope="session")
def make_test_batch(shapes):
    samples = DataSource(shapes).read().list_samples()

    def make_sized_batch(size, iteration=0, side=64):
        return make_batch(
            sample_batch_requests(samples, iteration, size, 0), Augmentation((side, side), (0, 0, 0))
        )

    return make_sized_batch
