"""Each interface on a usual input and on one about ten times as large, to find superlinear time or memory."""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from itertools import batched, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from benchmarks.harness import describe_hardware
from refinedet_gluon.data.dataset import DataSource
from refinedet_gluon.data.sample import Sample
from refinedet_gluon.data.splits import load_evaluation_data

type Case = tuple[str, Sequence[object]]


def measure_command(arguments: Sequence[object]) -> str:
    """Runs a command; gives its time, peak memory and any score."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "refinedet_gluon", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    scores = [line.strip() for line in process.stdout if line.startswith(("mAP", "at score"))]
    _, status, usage = os.wait4(process.pid, 0)
    outcome = f"failed ({os.waitstatus_to_exitcode(status)})" if status else " ".join(scores)
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MB {outcome}"


def write_coco(
    directory: str, images: Sequence[str], boxes: Sequence[np.ndarray], classes: Sequence[str]
) -> str:
    """Links to `images`, each with rows of class id and corners."""
    os.mkdir(directory)
    for index, image in enumerate(images):
        os.symlink(os.path.abspath(image), f"{directory}/{index}.jpg")
    document = {
        "categories": [{"id": index, "name": name} for index, name in enumerate(classes)],
        "images": [{"id": index, "file_name": f"{index}.jpg"} for index in range(len(images))],
        "annotations": [
            {
                "image_id": index,
                "category_id": int(class_id),
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "iscrowd": int(difficult),
            }
            for index, rows in enumerate(boxes)
            for class_id, difficult, x1, y1, x2, y2 in rows.tolist()
        ],
    }
    Path(directory, "labels.json").write_text(json.dumps(document))
    return directory


def get_box_rows(sample: Sample) -> np.ndarray:
    return np.column_stack([sample.class_ids, sample.difficult, sample.boxes])


def _write_grid(
    path: str, samples: Sequence[Sample], grid_hw: tuple[int, int], cell_wh: tuple[int, int]
) -> np.ndarray:
    """Writes the images resized into a grid, and returns the rows of their boxes."""
    cells, rows = (
        [cv2.resize(cv2.imread(x.image.path), cell_wh) for x in samples],
        list(map(get_box_rows, samples)),
    )
    cv2.imwrite(path, np.vstack([np.hstack(row) for row in batched(cells, grid_hw[1])]))
    for index, (cell_rows, sample) in enumerate(zip(rows, samples, strict=True)):
        offset = np.tile(divmod(index, grid_hw[1])[::-1], 2)
        cell_rows[:, 2:] = (cell_rows[:, 2:] / np.tile(sample.size_hw[::-1], 2) + offset) * np.tile(
            cell_wh, 2
        )
    return np.concatenate(rows)


class Cases:
    def __init__(self, voc: str) -> None:
        data = load_evaluation_data(DataSource(voc), None)
        self._samples, self._classes = data.samples, data.dataset.classes
        self._files = [sample.image.path for sample in data.samples]

    def generate_many_images(self) -> Iterator[Case]:
        for count in (24, 240):
            data = write_coco(
                f"set{count}",
                self._files[:count],
                list(map(get_box_rows, self._samples[:count])),
                self._classes,
            )
            yield f"demo on a directory of {count}", ["demo", data]
            yield f"eval on {count} images", ["eval", "--data", data]
            yield f"check on {count} images", ["check", "--data", data]

    def generate_large_photos(self) -> Iterator[Case]:
        for size in ((1900, 1260), (6000, 4000)):
            cv2.imwrite("photo.jpg", cv2.resize(cv2.imread(self._files[0]), size))
            for flags in ([], ["--tile"]):
                yield f"demo on {size[0]}x{size[1]} {' '.join(flags)}", ["demo", "photo.jpg", *flags]

    def generate_crowded_images(self) -> Iterator[Case]:
        rng = np.random.default_rng(0)
        for count in (100, 1000):
            corners = rng.uniform(0, 200, (8, count, 2))
            boxes = np.dstack(
                [np.zeros((8, count, 2)), corners, corners + rng.uniform(10, 40, corners.shape)]
            )
            data = write_coco(f"crowd{count}", self._files[:8], boxes, ["person"])
            yield f"eval with {count} boxes an image", ["eval", "--data", data]
            yield f"2 steps with {count} boxes an image", ["train", "--data", data, "--iterations", 2]

    def generate_untrained(self) -> Iterator[Case]:
        """Every anchor of an untrained model passes the score threshold."""
        subprocess.run([sys.executable, "-c", _UNTRAINED, *self._classes], check=True)
        data = write_coco("few", self._files[:24], list(map(get_box_rows, self._samples[:24])), self._classes)
        yield "eval on 24 images, untrained", ["eval", "--data", data, "--model", "untrained.params"]
        for size in (320, 1024):
            for kind in ("symbol", "onnx"):
                yield (
                    f"export {kind} at {size}",
                    ["export", "--format", kind, "--data-shape", size, "--out", "export"],
                )

    def generate_video(self) -> Iterator[Case]:
        frames = [cv2.resize(cv2.imread(file), (640, 360)) for file in self._files[:50]]
        for count in (1000, 10_000):
            writer = cv2.VideoWriter("clip.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 30, (640, 360))
            for index in range(count):
                writer.write(frames[index // 20 % len(frames)])
            writer.release()
            yield f"demo on {count} frames", ["demo", "clip.mp4", "--json", "detections.json"]

    def generate_odd_shapes(self) -> Iterator[Case]:
        """Mosaics, panoramas and enlargements."""
        for title, grid_hw, cell_wh, count, flag_lists in (
            ("mosaics", (3, 3), (500, 375), 27, ([], ["--tile"], ["--tile", "320"])),
            ("panoramas", (1, 8), (500, 375), 31, ([],)),
            ("enlargements", (1, 1), (4000, 3000), 24, ([], ["--tile"], ["--tile", "640"])),
        ):
            cell_count, paths = math.prod(grid_hw), [f"{title}{index}.jpg" for index in range(count)]
            groups = batched(self._samples[:: len(self._samples) // (count * cell_count)], cell_count)
            boxes = [
                _write_grid(path, group, grid_hw, cell_wh) for path, group in zip(paths, groups, strict=False)
            ]
            data = write_coco(title, paths, boxes, self._classes)
            for flags in flag_lists:
                yield (
                    f"eval on {count} {title} {' '.join(flags)}",
                    ["eval", "--data", data, "--metric", "voc07", *flags],
                )

    def generate_loop(self) -> Iterator[Case]:
        for count in (24, 2400):
            samples = list(islice(cycle(self._samples), count))
            data = write_coco(
                f"loop{count}",
                [x.image.path for x in samples],
                list(map(get_box_rows, samples)),
                self._classes,
            )
            yield (
                f"eval --plots on {count} images",
                ["eval", "--data", data, "--metric", "voc07", "--plots", f"plots{count}"],
            )
            yield (
                f"demo --labels on {count} images",
                ["demo", data, "--labels", "yolo", "--out", f"labels{count}"],
            )

    def generate_coco_size(self) -> Iterator[Case]:
        for count in (11_800, 118_000):
            corners = np.random.default_rng(0).uniform(0, 100, (round(count * 860 / 118), 2)).round(2)
            rows = np.column_stack(
                [np.arange(len(corners)) % 20, np.zeros(len(corners)), corners, corners + 50]
            )
            files = [self._files[index % len(self._files)] for index in range(count)]
            data = write_coco(f"coco{count}", files, np.array_split(rows, count), self._classes)
            yield f"open {count} images with {len(rows)} boxes", ["train", "--data", data, "--dry-run"]


_UNTRAINED = """
import sys, refinedet_gluon as r
r.save_model(r.get_model("refinedet_320_resnet18", sys.argv[1:], pretrained=None), "untrained.params")
"""


def main() -> None:
    groups = [name.removeprefix("generate_") for name in vars(Cases) if name.startswith("generate_")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scalability", description=__doc__)
    parser.add_argument(
        "--voc", required=True, help="a data set of VOC photos, with 240 or more in its test split"
    )
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    args = parser.parse_args()
    cases = Cases(args.voc)
    print(describe_hardware())
    with TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for group in args.only:
            for title, arguments in getattr(cases, f"generate_{group}")():
                print(f"{title}: {measure_command(arguments)}", flush=True)


if __name__ == "__main__":
    main()
