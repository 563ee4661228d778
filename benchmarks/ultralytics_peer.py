"""The peer's side of `benchmarks.finetune`. It runs in an environment that has Ultralytics, offline."""

import argparse
import json
import os
import shutil
from pathlib import Path

import matplotlib
import numpy as np
import torch


def import_yolo(config_directory: Path) -> type:
    """Returns the `YOLO` class, with its downloads and telemetry disabled."""
    (config_directory / "Ultralytics").mkdir(parents=True, exist_ok=True)
    font_path = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    shutil.copy(font_path, config_directory / "Ultralytics/Arial.ttf")  # it would download this file
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(config_directory))
    from ultralytics import YOLO, settings

    settings.update(sync=False)
    return YOLO


def convert_trunk(yolo_class: type, arrays_path: Path, model_path: Path) -> Path:
    """Saves a YOLOv5n whose backbone and neck are the named arrays in `arrays_path`. Its head is random."""
    network = yolo_class("yolov5n.yaml").model
    tensors = {name: torch.from_numpy(array) for name, array in np.load(arrays_path).items()}
    if unexpected_names := network.load_state_dict(tensors, strict=False).unexpected_keys:
        raise SystemExit(f"{arrays_path}: YOLOv5n has no tensor {unexpected_names[0]}")
    torch.save({"model": network, "train_args": {}}, model_path)
    return model_path


def train_model(yolo_class: type, arguments: argparse.Namespace) -> None:
    weights_path = arguments.weights
    if weights_path.suffix == ".npz":
        weights_path = convert_trunk(yolo_class, weights_path, arguments.out / "initial.pt")
    model = yolo_class(weights_path)
    # By default it leaves one core unused.
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(os.process_cpu_count() or 1))
    model.train(
        data=arguments.data / "data.yaml",
        imgsz=arguments.size,
        time=arguments.minutes / 60,
        batch=8,
        device="cpu",
        plots=False,
        seed=arguments.seed,
        project=arguments.out,
        name="run",
        exist_ok=True,
    )


def write_detections(yolo_class: type, arguments: argparse.Namespace) -> None:
    """Writes, for each test image, rows of class id, score and box."""
    model, rows = yolo_class(arguments.out / "run/weights/best.pt"), []
    for path in sorted((arguments.data / "images/test").iterdir()):
        (result,) = model.predict(path, imgsz=arguments.size, conf=0.001, device="cpu", verbose=False)
        rows.append(result.boxes.data[:, [5, 4, 0, 1, 2, 3]].tolist())
    (arguments.out / "detections.json").write_text(json.dumps(rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("train", "detect"))
    for name in ("data", "weights", "out"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    for name, value_type in (("size", int), ("minutes", float), ("seed", int)):
        parser.add_argument(f"--{name}", type=value_type, required=True)
    arguments = parser.parse_args()
    run_action = train_model if arguments.action == "train" else write_detections
    run_action(import_yolo(arguments.out / "config"), arguments)
