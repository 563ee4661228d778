"""Interleaves this package and each baseline on this machine's CPU, and prints the ratios."""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import baselines, workloads
from benchmarks.harness import (
    Measurement,
    Workload,
    compare_in_process,
    describe_hardware,
    run_interleaved_benchmarks,
)
from refinedet_gluon import export
from refinedet_gluon.config.class_names import VOC_CLASSES
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.weights.initialization import initialize_model
from refinedet_gluon.weights.model_file import write_model

DEMO = Path(__file__).resolve().parent.parent / "demo.py"


def format_ratio(title: str, actual: Measurement, peer: Measurement, units: int = 1) -> str:
    times = f"{actual.seconds / units * 1e3:.2f} ms against {peer.seconds / units * 1e3:.2f}"
    memory = f"{actual.peak_megabytes:.0f} MB against {peer.peak_megabytes:.0f}"
    return f"{title}: {peer.seconds / actual.seconds:.2f}x; {times}; {memory}"


def format_fraction(title: str, part: float, total: float) -> str:
    return f"{title}: {part / total:.1%}; {part * 1e3:.1f} ms of {total * 1e3:.1f}"


def measure_shipped(args: argparse.Namespace) -> Iterator[str]:
    (onnx,) = export(format="onnx", out=f"{args.scratch}/shipped")
    variants = [(None, "auto"), (None, "int8"), (None, "fp32"), (str(onnx), "auto")]
    setups = [partial(workloads.prepare_detection, args.voc, *variant) for variant in variants]
    setups += [partial(baselines.prepare_detection, args.voc, "ssd_512_mobilenet1.0_voc", 512)] * 2
    auto, int8, fp32, onnx_runtime, mobilenet, default_policy = run_interleaved_benchmarks(
        setups, args.seconds, default_policy_indices=[5]
    )
    yield format_ratio("shipped model / GluonCV SSD512 MobileNet", auto, mobilenet)
    yield format_ratio("  in int8", int8, mobilenet)
    yield format_ratio("  in fp32", fp32, mobilenet)
    yield format_ratio("  against the peer without our wait policy", auto, default_policy)
    yield format_ratio("  the same in int8", int8, default_policy)
    yield format_ratio("shipped model / ONNX Runtime on its export", auto, onnx_runtime)


def measure_vgg(args: argparse.Namespace) -> Iterator[str]:
    if args.vgg is None:
        args.vgg = f"{args.scratch}/vgg.params"
        write_model(args.vgg, initialize_model(ModelSpec("vgg16", (320, 320), VOC_CLASSES), None))
    peer = partial(baselines.prepare_detection, args.voc, "ssd_300_vgg16_atrous_voc", 300)
    setups = [
        *(partial(workloads.prepare_detection, args.voc, args.vgg, variant) for variant in ("int8", "auto")),
        peer,
        partial(peer, int8=True),
    ]
    int8, auto, ssd, ssd_int8 = run_interleaved_benchmarks(setups, args.seconds)
    yield format_ratio("RefineDet320 VGG-16 in int8 / GluonCV SSD300", int8, ssd)
    yield format_ratio("  against that model in int8", int8, ssd_int8)
    yield format_ratio("  in our default precision", auto, ssd)


def measure_overhead(args: argparse.Namespace) -> Iterator[str]:
    write_model(large := f"{args.scratch}/large.params", workloads.build_80_class_model(512))
    for title, model in (("shipped model", None), ("80 classes at 512", large)):
        setups = (
            partial(setup, args.voc, model)
            for setup in (workloads.prepare_detection, workloads.prepare_network)
        )
        total, overhead = compare_in_process(*setups, args.seconds * 3)
        yield format_fraction(f"all but the network, {title}", overhead, total)


def measure_training(args: argparse.Namespace) -> Iterator[str]:
    setups = [
        partial(workloads.prepare_training, args.voc, name, args.scratch) for name in ("refinedet", "ssd")
    ]
    refinedet, ssd, peer = run_interleaved_benchmarks(
        [*setups, partial(baselines.prepare_training, args.voc)], args.seconds * 3
    )
    yield format_ratio(
        "training RefineDet320 VGG-16 / GluonCV SSD300", refinedet, peer, workloads.TRAINING_BATCH_SIZE
    )
    yield format_ratio("training our SSD300 / GluonCV SSD300", ssd, peer, workloads.TRAINING_BATCH_SIZE)


def measure_losses(args: argparse.Namespace) -> Iterator[str]:
    write_model(coco := f"{args.scratch}/coco.params", workloads.build_80_class_model(320))
    for title, data, model in (("VOC", args.voc, None), ("COCO", args.coco, coco)):
        if data:
            part, total = run_interleaved_benchmarks(
                [partial(workloads.prepare_steps, data, model, loss_only=only) for only in (True, False)],
                args.seconds,
            )
            yield format_fraction(
                f"targets, mining and losses, {title} labels",
                part.seconds / 24,
                total.seconds / 24,
            )


def measure_augmentation(args: argparse.Namespace) -> Iterator[str]:
    results = run_interleaved_benchmarks(
        [partial(side.prepare_augmentation, args.voc) for side in (workloads, baselines)],
        args.seconds,
        threads=1,
    )
    yield format_ratio("decoding and augmentation on one core / GluonCV's transform", *results, 8)


def measure_scoring(args: argparse.Namespace) -> Iterator[str]:
    if args.scoring:
        results = run_interleaved_benchmarks(
            [partial(side.prepare_voc_scoring, *args.scoring) for side in (workloads, baselines)],
            args.seconds / 2,
        )
        yield format_ratio("VOC scoring / GluonCV's VOC07MApMetric", *results)


def prepare_demo(*arguments: str) -> Workload:
    return partial(subprocess.run, [sys.executable, DEMO, *arguments], check=True, capture_output=True)


def measure_start_up(args: argparse.Namespace) -> Iterator[str]:
    usage, demo = run_interleaved_benchmarks(
        [partial(prepare_demo, "--help"), partial(prepare_demo, "--out", args.scratch)], args.seconds / 2
    )
    yield f"--help: {usage.seconds:.2f} s; one photo: {demo.seconds:.2f} s"


def main() -> None:
    benchmarks = {
        name.removeprefix("measure_"): function
        for name, function in globals().items()
        if name.startswith("measure_")
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cpu", description=__doc__)
    parser.add_argument("--voc", required=True, help="a data set of VOC photos")
    parser.add_argument("--coco", help="a data set with COCO's labels")
    parser.add_argument(
        "--scoring", nargs=2, metavar=("LABELS", "DETECTIONS"), help="VOC labels and result files"
    )
    parser.add_argument("--vgg", help="a trained RefineDet320 VGG-16 model (default: random weights)")
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=benchmarks)
    parser.add_argument("--seconds", type=float, default=5, help="time given to each workload")
    args = parser.parse_args()
    print(describe_hardware())
    with TemporaryDirectory() as args.scratch:
        for name in args.only:
            for line in benchmarks[name](args):
                print(line, flush=True)


if __name__ == "__main__":
    main()
