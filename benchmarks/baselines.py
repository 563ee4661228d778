"""GluonCV's side of each benchmark, as its own scripts use it, with the same threads and settings."""

import itertools
import multiprocessing
import os
import sys
import warnings
from types import ModuleType

import cv2
import numpy as np

from benchmarks.harness import Workload
from benchmarks.workloads import TRAINING_BATCH_SIZE, list_image_paths, load_samples, load_scoring_inputs
from refinedet_gluon.runtime.framework import HybridBlock, mx


def import_gluoncv() -> ModuleType:
    warnings.simplefilter("ignore")
    sys.modules.setdefault("torch", None)  # it fails to import beside PyTorch 2
    import gluoncv

    return gluoncv


def build_ssd(name: str) -> HybridBlock:
    """Random weights, with a background bias that leaves NMS nothing to do, which favours the peer."""
    net = import_gluoncv().model_zoo.get_model(name, pretrained=False, pretrained_base=False)
    net.initialize()
    net(mx.nd.zeros((1, 3, 512, 512)))
    for head in net.class_predictors:
        head.predictor.weight.set_data(head.predictor.weight.data() * 1e-3)
        head.predictor.bias.data()[:: len(net.classes) + 1] = 8
    return net


def prepare_detection(data: str, name: str, side: int, *, int8: bool = False) -> Workload:
    net, files = build_ssd(name), list_image_paths(data)
    transform = import_gluoncv().data.transforms.presets.ssd.SSDDefaultValTransform(side, side)

    def load_image(path: str) -> mx.nd.NDArray:
        return transform(mx.image.imread(path), np.zeros((1, 5)))[0].expand_dims(0)

    if int8:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # it logs every layer that it leaves in float
        batches = mx.io.NDArrayIter(mx.nd.concat(*map(load_image, files[:4]), dim=0), batch_size=1)
        net.hybridize()
        net = mx.contrib.quantization.quantize_net(
            net, quantize_mode="smart", calib_mode="naive", calib_data=batches
        )
    net.hybridize(static_alloc=True, static_shape=True)
    queue = itertools.cycle(files)
    return lambda: [output.asnumpy() for output in net(load_image(next(queue)))]


def _build_dataset(data: str) -> mx.gluon.data.Dataset:
    pairs = [
        (s.image.path, np.column_stack([s.boxes, s.class_ids]).astype(np.float32)) for s in load_samples(data)
    ]
    return mx.gluon.data.SimpleDataset(pairs).transform_first(mx.image.imread)


def prepare_training(data: str) -> Workload:
    gluoncv, net = import_gluoncv(), build_ssd("ssd_300_vgg16_atrous_voc")
    with mx.autograd.train_mode():
        anchors = net(mx.nd.zeros((1, 3, 300, 300)))[2]
    transform = gluoncv.data.transforms.presets.ssd.SSDDefaultTrainTransform(300, 300, anchors)
    multiprocessing.set_start_method("fork", force=True)  # as in a script of its own
    loader = mx.gluon.data.DataLoader(
        _build_dataset(data).transform(transform),
        TRAINING_BATCH_SIZE,
        shuffle=True,
        last_batch="discard",
        num_workers=1,
    )
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    net.hybridize(static_alloc=True, static_shape=True)
    trainer = mx.gluon.Trainer(
        net.collect_params(), "sgd", {"learning_rate": 1e-6, "momentum": 0.9, "wd": 5e-4}
    )
    loss = gluoncv.loss.SSDMultiBoxLoss()

    def run_once() -> None:
        images, class_targets, box_targets = (array.as_in_context(mx.cpu()) for array in next(batches))
        with mx.autograd.record():
            conf, loc, _ = net(images)
            mx.autograd.backward(loss(conf, loc, class_targets, box_targets)[0])
        trainer.step(1)
        mx.nd.waitall()

    return run_once


def prepare_augmentation(data: str) -> Workload:
    """Without its target assignment, since this package's is in the graph."""
    cv2.setNumThreads(1)
    dataset = _build_dataset(data).transform(
        import_gluoncv().data.transforms.presets.ssd.SSDDefaultTrainTransform(300, 300)
    )
    order = itertools.cycle(np.random.default_rng(0).permutation(len(dataset)))
    return lambda: [dataset[next(order)][0].wait_to_read() for _ in range(8)]


def prepare_voc_scoring(labels: str, detections: str) -> Workload:
    detections, ground_truth, classes = load_scoring_inputs(labels, detections)
    images = []
    for image in np.unique(ground_truth.images):
        image_detections, mask = detections.where(detections.images == image), ground_truth.images == image
        images.append(
            (
                image_detections.boxes,
                image_detections.class_ids,
                image_detections.scores,
                ground_truth.boxes[mask],
                ground_truth.class_ids[mask],
                ground_truth.ignored[mask],
            )
        )
    metric = import_gluoncv().utils.metrics.voc_detection.VOC07MApMetric(class_names=classes)

    def run_once() -> object:
        metric.reset()
        for columns in images:
            metric.update(*(column[None] for column in columns))
        return metric.get()

    return run_once
