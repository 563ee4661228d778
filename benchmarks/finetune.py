"""Fine-tunes this package and Ultralytics on the same data, one after the other, and scores the test splits.

Ultralytics gets `--minutes` at each of `--peer-sizes`. This package gets that time, and a third of it. Each
result is saved in `--out`, so running the command again continues with the missing ones.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import describe_hardware, read_peak_megabytes
from refinedet_gluon import Detector
from refinedet_gluon.boxes.detections import Detections
from refinedet_gluon.data.dataset import Dataset, DataSource
from refinedet_gluon.evaluation.scores import evaluate_detections
from refinedet_gluon.evaluation.tables import DetectionTable, GroundTruthTable

SPLITS = ("train", "val", "test")
_POLL_SECONDS = 0.25

type RunResult = dict[str, Any]


def measure_command(command: Sequence[object], log_path: Path) -> RunResult:
    """Returns the command's wall time, and the sum of its own and its live children's peak memory."""
    start_time, peak_megabytes = time.monotonic(), 0.0
    with log_path.open("w") as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with suppress(OSError, IndexError):  # a process has just exited
                child_lists = Path(f"/proc/{process.pid}/task").glob("*/children")
                pids = [process.pid, *(pid for path in child_lists for pid in path.read_text().split())]
                peak_megabytes = max(peak_megabytes, sum(map(read_peak_megabytes, pids)))
            time.sleep(_POLL_SECONDS)
    if process.returncode:
        raise SystemExit(f"the command failed; see {log_path}")
    return {"minutes": (time.monotonic() - start_time) / 60, "gigabytes": peak_megabytes / 1024}


def score_detections(detections: Iterable[Detections], dataset: Dataset) -> RunResult:
    """Returns pycocotools' AP@[.5:.95] and AP50 on the test split."""
    table, ground_truth = DetectionTable.from_detections(detections), dataset.splits["test"]
    summary = evaluate_detections(table, GroundTruthTable.from_samples(ground_truth), dataset.classes, "coco")
    return dict(zip(("ap", "ap50"), summary.coco or (), strict=False))


def write_yolo_copy(dataset: Dataset, directory: Path) -> None:
    """Copies the splits into the YOLO layout. File names are indices, so sorting them keeps the order."""
    for split in SPLITS:
        for kind in ("images", "labels"):
            (directory / kind / split).mkdir(parents=True, exist_ok=True)
        for index, sample in enumerate(dataset.splits[split]):
            source_path = Path(sample.image.path)
            shutil.copyfile(source_path, directory / "images" / split / f"{index:07}{source_path.suffix}")
            low, high = np.split(sample.boxes / np.tile(sample.size_hw[::-1], 2), 2, axis=1)
            rows = np.column_stack([sample.class_ids, (low + high) / 2, high - low])[~sample.crowd]
            np.savetxt(directory / "labels" / split / f"{index:07}.txt", rows, "%.8g")
    description = {"path": str(directory), "names": dataset.classes, **{s: f"images/{s}" for s in SPLITS}}
    (directory / "data.yaml").write_text(json.dumps(description))  # JSON is valid YAML


def run_peer(arguments: argparse.Namespace, dataset: Dataset, size: int, directory: Path) -> RunResult:
    write_yolo_copy(dataset, directory / "data")
    script = [arguments.peer_python, Path(__file__).with_name("ultralytics_peer.py")]
    flags = [
        *("--data", directory / "data", "--weights", arguments.peer_weights, "--out", directory),
        *("--size", size, "--minutes", arguments.minutes, "--seed", arguments.seed),
    ]
    cost = measure_command([*script, "train", *flags], directory / "train.log")
    measure_command([*script, "detect", *flags], directory / "detect.log")
    rows = json.loads((directory / "detections.json").read_text())
    return cost | score_detections((Detections.from_rows(row, dataset.classes) for row in rows), dataset)


def run_refinedet(data_path: Path, dataset: Dataset, minutes: float, seed: int, directory: Path) -> RunResult:
    script = [sys.executable, Path(__file__).parents[1] / "train_refinedet.py"]
    flags = ["--data", data_path, "--minutes", minutes, "--seed", seed, "--out", directory / "run"]
    cost = measure_command([*script, *flags], directory / "train.log")
    detector = Detector.load(directory / "run/best.params", thresh=0, precision="fp32")
    return cost | score_detections(detector.stream(s.image for s in dataset.splits["test"]), dataset)


def load_or_run(directory: Path, run: Callable[[Path], RunResult]) -> RunResult:
    """Returns the result saved in `directory`. Without one, clears the directory and calls `run`."""
    if not (result_path := directory / "result.json").exists():
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        result_path.write_text(json.dumps(run(directory) | {"hardware": describe_hardware()}))
    return json.loads(result_path.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.finetune", description=__doc__)
    parser.add_argument("data", nargs="+", type=Path, help="data sets with train, val and test splits")
    parser.add_argument("--out", required=True, type=Path, help="the directory for the runs")
    parser.add_argument("--minutes", type=float, default=20, help="the peer's time (default: 20)")
    parser.add_argument("--peer-python", help="a Python that has Ultralytics (default: skip the peer)")
    parser.add_argument("--peer-weights", type=Path, help="such as yolo11n.pt, or an .npz YOLOv5n trunk")
    parser.add_argument("--peer-sizes", type=int, nargs="+", default=(320, 640))
    parser.add_argument("--time-divisors", type=float, nargs="*", default=(3, 1), help="for this package")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.peer_python and not (arguments.peer_weights and arguments.peer_weights.is_file()):
        parser.error("--peer-python needs an existing file as --peer-weights")

    print("| Set | Run | Minutes | AP@[.5:.95] | AP50 | Peak GB | Hardware |\n" + "|---" * 7 + "|")
    for data_path in arguments.data:
        dataset, name = DataSource(data_path).read(SPLITS), data_path.resolve().name
        runs = {
            f"ultralytics-{size}-{arguments.minutes:.3g}min": partial(run_peer, arguments, dataset, size)
            for size in (arguments.peer_sizes if arguments.peer_python else ())
        } | {
            f"refinedet-{minutes:.3g}min": partial(run_refinedet, data_path, dataset, minutes, arguments.seed)
            for minutes in (arguments.minutes / divisor for divisor in arguments.time_divisors)
        }
        for run_name, run in runs.items():
            result = load_or_run(arguments.out.resolve() / name / f"{run_name}-seed{arguments.seed}", run)
            print(
                f"| {name} | {run_name} | {result['minutes']:.1f} | {100 * result['ap']:.1f} "
                f"| {100 * result['ap50']:.1f} | {result['gigabytes']:.1f} | {result['hardware']} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
