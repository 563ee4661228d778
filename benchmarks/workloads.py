"""This package's side of each benchmark. Each `prepare_` function returns one unit of work."""

import itertools
import threading
from dataclasses import replace
from pathlib import Path

import cv2

from benchmarks.harness import Workload
from refinedet_gluon import TrainingEvent, train
from refinedet_gluon.backends.selection import create_backend
from refinedet_gluon.config.class_names import COCO_CLASSES
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.config.overrides import resolve_settings
from refinedet_gluon.config.train_settings import HardwareSettings
from refinedet_gluon.data.augment.selection import create_augmentation
from refinedet_gluon.data.augment.transform import Augmentation
from refinedet_gluon.data.batches import make_batch, sample_batch_requests
from refinedet_gluon.data.dataset import DataSource
from refinedet_gluon.data.sample import Sample
from refinedet_gluon.data.splits import load_evaluation_data
from refinedet_gluon.evaluation.result_files import read_results
from refinedet_gluon.evaluation.scores import evaluate_detections
from refinedet_gluon.evaluation.tables import DetectionTable, GroundTruthTable
from refinedet_gluon.graph.graph import trace_block
from refinedet_gluon.graph.model import Model
from refinedet_gluon.inference.detector import Detector
from refinedet_gluon.inference.pipeline import build_inference_graph
from refinedet_gluon.inference.preprocess import resize_image
from refinedet_gluon.runtime.cpu import retain_freed_memory
from refinedet_gluon.runtime.framework import mx
from refinedet_gluon.training.graph_builder import build_training_graph
from refinedet_gluon.training.step import TrainingStep
from refinedet_gluon.weights.initialization import remap_class_weights
from refinedet_gluon.weights.model_file import read_model

TRAINING_BATCH_SIZE = 4


def load_samples(data: str) -> list[Sample]:
    return [sample for sample in DataSource(data).read().list_samples() if len(sample.boxes)]


def list_image_paths(data: str) -> list[str]:
    return [sample.image.path for sample in load_samples(data)]


def build_80_class_model(size: int) -> Model:
    shipped = read_model().apply_overrides(size=size)
    return remap_class_weights(shipped, replace(shipped.spec, classes=COCO_CLASSES))


def prepare_detection(data: str, model: str | None, precision: str = "auto") -> Workload:
    files = list_image_paths(data)
    detector, queue = (
        Detector.load(model, precision=precision, calibration=files[::-1]),
        itertools.cycle(files),
    )
    return lambda: detector(next(queue))


def prepare_network(data: str, model_path: str | None) -> Workload:
    model, backend = read_model(model_path), create_backend(HardwareSettings())
    network = build_inference_graph(model, backend)
    # One element of each output, in one array, so that copying the outputs is not counted.
    elements = mx.sym.concat(*(output.slice(begin=(0, 0, 0), end=(1, 1, 1)) for output in network.symbol))
    runner = backend.create_runner(replace(network, symbol=elements))
    pixels = resize_image(load_samples(data)[0].image.decode(), model.spec).pixels[None]
    return lambda: runner(pixels, 0)


def prepare_training(data: str, detector: str, scratch_directory: str) -> Workload:
    """One step of `train` with the paper's recipe. Its callback pauses the run between steps."""
    barrier = threading.Barrier(2)

    def pause_training(event: TrainingEvent) -> None:
        mx.nd.waitall()
        barrier.wait()  # this step has ended
        barrier.wait()  # the next one may start

    def run_training() -> None:
        try:
            train(
                data,
                recipe="voc",
                detector=detector,
                pretrained="none",
                batch_size=TRAINING_BATCH_SIZE,
                lr=1e-6,
                val_every=10**6,
                out=f"{scratch_directory}/{detector}",
                callbacks=[pause_training],
            )
        finally:
            barrier.abort()

    threading.Thread(target=run_training, daemon=True).start()
    barrier.wait()
    return lambda: (barrier.wait(), barrier.wait())


def prepare_steps(data: str, model_path: str | None, *, loss_only: bool) -> Workload:
    """Three steps with the paper's loss on real labels, or only that loss's forward and backward pass."""
    retain_freed_memory()
    model, samples, settings = (
        read_model(model_path),
        load_samples(data),
        resolve_settings({"loss": "multibox"}),
    )
    backend, augmentation = (
        create_backend(settings.hardware),
        create_augmentation(settings.augmentation, model.spec),
    )
    batches = [
        make_batch(sample_batch_requests(samples, iteration, 8, 0), augmentation) for iteration in range(3)
    ]
    if not loss_only:
        step = TrainingStep(model, settings, backend)
        return lambda: ([step(batch, 0, 0) for batch in batches], mx.nd.waitall())

    training_graph, calls = build_training_graph(model, settings, backend)[0], []
    for batch in batches:
        outputs = [
            mx.nd.array(output) for output in backend.create_runner(model.build_graph())(batch.images, 0)
        ]
        for output in outputs:
            output.attach_grad()
        inputs = {
            f"input{index}": array for index, array in enumerate([*outputs, *map(mx.nd.array, batch[1:])])
        }
        graph = trace_block(training_graph.build_loss(batch.labels.shape[1]), list(map(mx.sym.var, inputs)))
        arrays = {**graph.arrays, **inputs}
        calls.append((mx.nd.CachedOp(graph.symbol), [arrays[name] for name in graph.symbol.list_inputs()]))

    def run_once() -> None:
        for operator, arrays in calls:
            with mx.autograd.record():
                loss_sums = operator(*arrays)[0]
            loss_sums.backward()
        mx.nd.waitall()

    return run_once


def prepare_augmentation(data: str) -> Workload:
    cv2.setNumThreads(1)
    samples, iterations = load_samples(data), itertools.count()
    augmentation = Augmentation((300, 300), ModelSpec.mean)
    return lambda: make_batch(sample_batch_requests(samples, next(iterations), 8, 0), augmentation)


def load_scoring_inputs(
    labels: str, detections: str
) -> tuple[DetectionTable, GroundTruthTable, tuple[str, ...]]:
    data = load_evaluation_data(DataSource(labels), None, images="ignore")
    return (
        read_results(Path(detections), data),
        GroundTruthTable.from_samples(data.samples),
        data.dataset.classes,
    )


def prepare_voc_scoring(labels: str, detections: str) -> Workload:
    inputs = load_scoring_inputs(labels, detections)
    return lambda: evaluate_detections(*inputs, "voc07")
