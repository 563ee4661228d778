"""Trains on VOC 2007 trainval with the product's commands, and scores the test split once per model.

A ResNet-50 is trained first, and then distilled into the others. Running it again resumes each run.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

TEACHER = "resnet50"
# The `val` split is part of trainval, so validation only monitors a run; `last.params` is the result.
SHARED_FLAGS = (
    "--recipe voc-fast --loss aligned --max-expand 2 --mixup 0.5 --mosaic 0.5 "
    "--train-split trainval --val-split val --val-every 100"
)
FLAGS_BY_NETWORK = {
    TEACHER: "",
    "mobilenetv2-relu": "--lr 1.5e-3 --backbone-lr-factor 0.3",
    "vgg16": "--batch-size 32 --lr 5e-4 --freeze conv[12]_",
}
EPOCHS_BY_NETWORK = {TEACHER: 90, "mobilenetv2-relu": 250, "vgg16": 125}
TEACHER_TIME_FRACTION = 0.25
TINY_FLAGS = "--data-shape 64 --batch-size 4 --workers 0"


def run_commands(commands: Sequence[Sequence[object]]) -> None:
    """Runs `refinedet` commands concurrently, as one run's loader cannot keep a large GPU busy."""
    processes = [
        subprocess.Popen([sys.executable, "-m", "refinedet_gluon", *map(str, command)])
        for command in commands
    ]
    if any([process.wait() for process in processes]):  # noqa: C419  (a list, to wait for all of them)
        sys.exit(1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.voc_accuracy", description=__doc__)
    parser.add_argument("--voc", required=True, help="VOC 2007, with trainval, val and test")
    parser.add_argument("--out", required=True, type=Path, help="the directory for the runs")
    parser.add_argument("--pretrained", type=Path, help="a directory of NETWORK.params, for use offline")
    length_group = parser.add_mutually_exclusive_group()
    length_group.add_argument("--minutes", type=float, help="fit all the training into this time")
    length_group.add_argument("--tiny", action="store_true", help="run the same commands, small, on the CPU")
    args = parser.parse_args()
    common_flags = ["--data", args.voc, "--engine", "torch", "--gpus", "" if args.tiny else "0"]
    default_source = "none" if args.tiny else "imagenet"

    def build_length_flags(network: str) -> tuple[str, float]:
        if args.minutes is not None:
            fraction = TEACHER_TIME_FRACTION if network == TEACHER else 1 - TEACHER_TIME_FRACTION
            return "--minutes", fraction * args.minutes
        return ("--iterations", 2) if args.tiny else ("--epochs", EPOCHS_BY_NETWORK[network])

    def build_train_command(network: str) -> list[object]:
        return [
            *("train", *common_flags, "--network", network, "--out", args.out / network, "--resume"),
            *f"{SHARED_FLAGS} {FLAGS_BY_NETWORK[network]}".split(),
            *build_length_flags(network),
            *(("--teacher", args.out / TEACHER / "last.params") if network != TEACHER else ()),
            *("--pretrained", args.pretrained / f"{network}.params" if args.pretrained else default_source),
            *(TINY_FLAGS.split() if args.tiny else ()),
        ]

    run_commands([build_train_command(TEACHER)])
    run_commands([build_train_command(network) for network in FLAGS_BY_NETWORK if network != TEACHER])
    score_paths = {network: args.out / network / "test.json" for network in FLAGS_BY_NETWORK}
    run_commands(
        [
            [
                "eval",
                *common_flags,
                "--split",
                "test",
                "--model",
                path.with_name("last.params"),
                "--json",
                path,
            ]
            for path in score_paths.values()
        ]
    )
    for network, path in score_paths.items():
        print(f"{network}: {100 * json.loads(path.read_text())['map']:.2f} mAP on the test split")


if __name__ == "__main__":
    main()
