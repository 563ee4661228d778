"""The PyTorch engine's checks and benchmarks on a GPU. `--tiny` runs the same code, small, on the CPU."""

import argparse
import importlib.util
import itertools
import re
import statistics
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks.workloads import load_samples
from refinedet_gluon import Detector
from refinedet_gluon.backends.selection import create_backend
from refinedet_gluon.backends.torch.translate import get_torch_device, to_tensor
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.config.overrides import resolve_settings
from refinedet_gluon.data.augment.transform import Augmentation
from refinedet_gluon.data.batches import Batch, make_batch, sample_batch_requests
from refinedet_gluon.data.loader import load_batches
from refinedet_gluon.deploy.verification import ROUNDED, compare_detections
from refinedet_gluon.inference.drawing import SAMPLE_IMAGE_PATH
from refinedet_gluon.runtime.cpu import count_usable_cores
from refinedet_gluon.runtime.framework import mx
from refinedet_gluon.training.step import TrainingStep
from refinedet_gluon.weights.model_file import read_model

_PROGRESS_LINE = re.compile(r"([\d.]+) images/s")
_LOADER_WORKERS = 8  # the training command's default for one GPU


class GpuBenchmark:
    def __init__(self, args: argparse.Namespace, scratch_directory: Path) -> None:
        self._args, self._scratch_directory = args, scratch_directory
        self._data = args.voc or write_portraits(scratch_directory / "data")
        self._samples = load_samples(self._data)
        self._gpus, self._device = ("", mx.cpu()) if args.tiny else ("0", mx.gpu(0))
        self._side, self._batch_size = (64, 2) if args.tiny else (320, 32)

    def check_agreement(self) -> None:
        """Compares detections and three training steps with MXNet's on the CPU."""
        paths = [sample.image.path for sample in self._samples[:8]]
        expected = Detector.load(precision="fp32", thresh=0)(paths)
        actual = Detector.load(engine="torch", gpus=self._gpus, thresh=0)(paths)
        print("detections:", compare_detections(expected, actual, ROUNDED))

        model = read_model().apply_overrides(size=self._side)
        augmentation, deltas = Augmentation(model.spec.size_hw, model.spec.mean), []
        options = {"recipe": "voc", "freeze_batch_norm": True, "precision": "fp32"}
        for hardware in ({"engine": "torch", "gpus": self._gpus}, {}):
            settings = resolve_settings(options | hardware)
            step = TrainingStep(model, settings, create_backend(settings.hardware))
            with torch.compiler.set_stance("force_eager"):
                for iteration in range(3):
                    step(
                        make_batch(sample_batch_requests(self._samples, iteration, 4, 0), augmentation),
                        1e-4,
                        iteration,
                    )
            weights = step.get_model().weights
            deltas.append(np.concatenate([(weights[name] - model.weights[name]).ravel() for name in weights]))
        error = np.linalg.norm(deltas[0] - deltas[1]) / np.linalg.norm(deltas[1])
        print(f"three steps: the weight update differs from MXNet's by {error:.2%} (at most 2%)")
        if not error <= 0.02:
            sys.exit(1)

    def measure_training(self) -> None:
        """Reads the throughput from the training command's progress lines."""
        options = {
            "data": self._data,
            "recipe": "voc",
            "engine": "torch",
            "gpus": self._gpus,
            "pretrained": "none" if self._args.tiny else self._args.pretrained,
            "data-shape": self._side,
            "batch-size": self._batch_size,
            "val-every": 1000,
            "out": self._scratch_directory / "run",
            **({"iterations": 2, "network": "resnet18"} if self._args.tiny else {}),
        }
        command = [
            sys.executable,
            "-m",
            "refinedet_gluon",
            "train",
            *(f"--{k}={v}" for k, v in options.items()),
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout
            matches = filter(None, map(_PROGRESS_LINE.search, process.stdout))
            rates = [float(match[1]) for match in itertools.islice(matches, 5)]
            process.terminate()
        if not rates:
            sys.exit("the training command printed no progress line")
        # The first two lines include compilation and cuDNN's search.
        print(
            f"training RefineDet VGG-16 from files: {statistics.median(rates[-3:]):.0f} images/s, of {rates}"
        )

    def measure_peer(self) -> None:
        """Times torchvision's SSD300 in bfloat16 and channels-last, fed by our loader."""
        if importlib.util.find_spec("torchvision") is None:
            print("torchvision is not installed, so its SSD300 was not run")
            return
        from torchvision.models.detection import ssd300_vgg16

        device = get_torch_device(self._device)
        torch.backends.cudnn.benchmark = True
        net = ssd300_vgg16(weights=None, weights_backbone=None, num_classes=21)
        net.to(device, memory_format=torch.channels_last)
        optimizer = torch.optim.SGD(net.parameters(), lr=1e-6, momentum=0.9, weight_decay=5e-4)

        def run_step(batch: Batch) -> torch.Tensor:
            images, boxes, labels = (to_tensor(array, device) for array in batch)
            rows = zip(boxes, labels, (batch.labels >= 0).sum(axis=1), strict=True)
            targets = [{"boxes": b[:count], "labels": k[:count].long() + 1} for b, k, count in rows]
            with torch.autocast(device.type, torch.bfloat16):
                loss = sum(net(list(images / 255), targets).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            return loss.detach()

        plan = (
            sample_batch_requests(self._samples, iteration, self._batch_size, 0)
            for iteration in itertools.count()
        )
        with closing(
            load_batches(plan, Augmentation((300, 300), ModelSpec.mean), _LOADER_WORKERS)
        ) as batches:
            for step_count in (1, 1) if self._args.tiny else (10, 100):  # a warm-up, then the timed steps
                start = time.perf_counter()
                sum(map(run_step, itertools.islice(batches, step_count))).item()
                rate = step_count * self._batch_size / (time.perf_counter() - start)
        print(f"training torchvision's SSD300: {rate:.0f} images/s")

    def measure_detection(self) -> None:
        """Times `Detector` from JPEG files to boxes."""
        paths = [sample.image.path for sample in self._samples[:320]]
        for model, batch_size in itertools.product((None, *self._args.model), (1, 32)):
            detector = Detector.load(model, engine="torch", gpus=self._gpus, batch_size=batch_size)
            detector(paths[:32])
            start = time.perf_counter()
            detector(paths)
            milliseconds = 1e3 * (time.perf_counter() - start) / len(paths)
            print(f"detection, {detector.spec.name}, batch {batch_size}: {milliseconds:.2f} ms an image")


PARTS = {
    "agreement": GpuBenchmark.check_agreement,
    "training": GpuBenchmark.measure_training,
    "peer": GpuBenchmark.measure_peer,
    "detection": GpuBenchmark.measure_detection,
}


def write_portraits(directory: Path) -> str:
    box = "<xmin>20</xmin><ymin>20</ymin><xmax>500</xmax><ymax>600</ymax>"
    directory.mkdir()
    for index in range(4):
        (directory / f"{index}.jpg").write_bytes(SAMPLE_IMAGE_PATH.read_bytes())
        (directory / f"{index}.xml").write_text(
            f"<annotation><object><name>person</name><bndbox>{box}</bndbox></object></annotation>"
        )
    return str(directory)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--voc", help="VOC 2007")
    source.add_argument("--tiny", action="store_true")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--pretrained", default="imagenet", help="VGG-16's ImageNet weights")
    parser.add_argument("--model", nargs="+", default=(), help="models to time besides the shipped one")
    args = parser.parse_args()
    if not args.tiny:
        print(
            torch.cuda.get_device_name(0), f"with {count_usable_cores()} cores, PyTorch {torch.__version__}"
        )
    with TemporaryDirectory() as scratch_directory:
        benchmark = GpuBenchmark(args, Path(scratch_directory))
        for part in args.only:
            PARTS[part](benchmark)


if __name__ == "__main__":
    main()
