"""Records `fixtures/v1`: a run in format version 1, its detections, and its result after resuming.

The files must be written by release 0.1.0 (commit 128fe2e), so record them again only with that code:

    PYTHONPATH=. python tests/record_v1_run.py PYTHON_OF_THAT_RELEASE CHECKOUT_OF_THAT_RELEASE
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from support import Scene, write_voc

V1_DIRECTORY = Path(__file__).resolve().parent / "fixtures/v1"
ITERATION_COUNT = 400
PLUGIN_FLAGS = ("--plugin", "plugin.py")
DEMO_FLAGS = (
    *("data/JPEGImages/val0.jpg", "data/JPEGImages/val1.jpg", "--model", "run/best.params"),
    *("--precision", "fp32", "--thresh", 0.4, "--no-pictures", "--json", "detections.json", *PLUGIN_FLAGS),
)
RESUME_FLAGS = (
    "--resume",
    "--out",
    "run",
    "--data",
    "data",
    "--iterations",
    ITERATION_COUNT + 4,
    *PLUGIN_FLAGS,
)


def write_dataset(directory):
    """Writes red and green squares. It uses no random numbers, since resuming requires identical labels."""

    def make_scene(name, index):
        pixels = np.zeros((64, 64, 3), np.uint8)
        class_id, x, y, side = index % 2, 7 * index % 27, 11 * index % 25, 28 + 3 * (index % 4)
        pixels[y : y + side, x : x + side, class_id] = 255
        return Scene(name, pixels, [(class_id, x, y, x + side, y + side)])

    splits = {
        split: [make_scene(f"{split}{i}", first_index + i) for i in range(count)]
        for split, first_index, count in (("train", 0, 16), ("val", 16, 4))
    }
    write_voc(directory / "data", splits, names=("red", "green"))


def record_run(python, checkout):
    with TemporaryDirectory() as name:
        directory = Path(name)

        def run_script(script, *arguments):
            command = [python, f"{checkout}/{script}", *map(str, arguments)]
            subprocess.run(command, cwd=directory, env={**os.environ, "PYTHONPATH": checkout}, check=True)

        write_dataset(directory)
        shutil.copy(V1_DIRECTORY / "plugin.py", directory)
        run_script(
            "train_refinedet.py",
            *("--data", "data", "--out", "run", *PLUGIN_FLAGS, "--network", "narrow", "--pretrained", "none"),
            *("--data-shape", 64, "--batch-size", 4, "--workers", 0, "--precision", "fp32", "--color", 0),
            *("--lr", 0.01, "--lr-drops", 1, "--iterations", ITERATION_COUNT, "--val-every", 50),
        )
        run_script("demo.py", *DEMO_FLAGS)
        (V1_DIRECTORY / "run").mkdir(exist_ok=True)
        for path in ("run/best.params", "run/checkpoint.params", "run/metrics.csv", "detections.json"):
            shutil.copy(directory / path, V1_DIRECTORY / path)
        settings = (directory / "run/settings.yaml").read_text()
        (V1_DIRECTORY / "run/settings.yaml").write_text(settings.replace(f"{directory}/", ""))
        run_script("train_refinedet.py", *RESUME_FLAGS)
        shutil.copy(directory / "run/last.params", V1_DIRECTORY / "resumed.params")


if __name__ == "__main__":
    record_run(*map(os.path.abspath, sys.argv[1:]))
