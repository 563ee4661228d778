"""Generated data sets, and writers for each label format."""

import json
import os
import socket
import struct
import subprocess
import sys
import time
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape

import av
import cv2
import numpy as np
from environment import ROOT
from PIL import Image

from refinedet_gluon import train
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.graph.graph import Graph
from refinedet_gluon.inference.drawing import SAMPLE_IMAGE_PATH
from refinedet_gluon.models.postprocess import Postprocess
from refinedet_gluon.runtime.framework import mx

SHARED = ROOT.parent / "shared"
PHOTO = SAMPLE_IMAGE_PATH
# Interpreters that must run our exports: this one, and those that `.ci/run` lists.
SERVING_PYTHONS = [sys.executable, *os.environ.get("REFINEDET_SERVING_PYTHONS", "").split()]
SHAPES = ("box", "disc", "wedge")
# The smallest training configuration.
TINY = ("--data-shape", 64, "--batch-size", 4, "--workers", 0, "--precision", "fp32")
# The backbone in small_backbone.py. Every command that opens such a model needs the plugin again.
PLUGIN = ("--plugin", ROOT / "tests/small_backbone.py")
SMALL = (*PLUGIN, "--network", "small", "--pretrained", "none")
# A constant rate and frozen batch norm, so that neither the run's length nor its devices change an update.
STEADY = (
    *(*TINY, "--recipe", "voc", *SMALL, "--freeze-batch-norm"),
    *("--lr", 1e-4, "--warmup", 0, "--lr-factor", 1),
)
# `TINY` and `SMALL` as keywords.
SMALL_OPTIONS = {
    **{"data_shape": 64, "batch_size": 4, "workers": 0, "precision": "fp32"},
    **{"plugin": PLUGIN[1], "network": "small", "pretrained": "none"},
}


class Scene(NamedTuple):
    name: str
    pixels: np.ndarray
    objects: list  # of (class id, x1, y1, x2, y2)

    def jpeg(self):
        return cv2.imencode(".jpg", self.pixels[..., ::-1])[1].tobytes()

    def fractions(self):
        height, width = self.pixels.shape[:2]
        return [(k, x1 / width, y1 / height, x2 / width, y2 / height) for k, x1, y1, x2, y2 in self.objects]


def make_scenes(count, seed, size_hw=(120, 160)):
    """Randomly coloured shapes on noise, at most one in each half. Every sixth image is empty."""
    rng = np.random.default_rng(seed)
    height, width = size_hw
    scenes = []
    for index in range(count):
        pixels = rng.integers(0, 70, (height, width, 3), np.uint8)
        objects = []
        for half in range(0 if index % 6 == 5 else 2):
            w, h = rng.integers(width // 4, width // 2 - 2), rng.integers(height // 3, height * 2 // 3)
            x, y = half * width // 2 + rng.integers(0, width // 2 - w), rng.integers(0, height - h)
            x, y, w, h, class_id = int(x), int(y), int(w), int(h), (index + half) % 3
            color = rng.integers(130, 256, 3).tolist()
            if class_id == 0:
                cv2.rectangle(pixels, (x, y), (x + w - 1, y + h - 1), color, -1)
            elif class_id == 1:
                cv2.ellipse(pixels, ((x + w / 2, y + h / 2), (w - 1, h - 1), 0), color, -1)
            else:
                cv2.fillPoly(
                    pixels, [np.array([(x, y + h - 1), (x + w - 1, y + h - 1), (x + w // 2, y)])], color
                )
            objects.append((class_id, x, y, x + w, y + h))
        scenes.append(Scene(f"s{seed}_{index:03}", pixels, objects))
    return scenes


def write_file(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def format_voc_xml(objects, extra=""):
    """`objects` are (name, xmin, ymin, xmax, ymax), and are written unchanged."""
    box = "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>\n"
    return f"<annotation>{extra}\n{''.join(box.format(escape(name), *rest) for name, *rest in objects)}</annotation>"


def write_voc(root, splits, names=SHAPES):
    for split, scenes in splits.items():
        write_file(root / "ImageSets/Main" / f"{split}.txt", "".join(f"{scene.name}\n" for scene in scenes))
        for scene in scenes:
            write_file(root / "JPEGImages" / f"{scene.name}.jpg", scene.jpeg())
            objects = [(names[k], x1 + 1, y1 + 1, x2, y2) for k, x1, y1, x2, y2 in scene.objects]
            write_file(root / "Annotations" / f"{scene.name}.xml", format_voc_xml(objects))
    return root


def write_coco(root, splits):
    for split, scenes in splits.items():
        document = {"categories": [{"id": 3 * k + 2, "name": name} for k, name in enumerate(SHAPES)][::-1]}
        document["images"] = [
            {"id": 7 * n, "file_name": f"{scene.name}.jpg"} for n, scene in enumerate(scenes)
        ]
        document["annotations"] = [
            {"image_id": 7 * n, "category_id": 3 * k + 2, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for n, scene in enumerate(scenes)
            for k, x1, y1, x2, y2 in scene.objects
        ]
        write_file(root / "annotations" / f"instances_{split}2017.json", json.dumps(document))
        for scene in scenes:
            write_file(root / f"{split}2017" / f"{scene.name}.jpg", scene.jpeg())
    return root


def write_yolo(root, splits):
    write_file(
        root / "data.yaml",
        "".join(f"{split}: images/{split}\n" for split in splits) + f"names: {list(SHAPES)}\n",
    )
    for split, scenes in splits.items():
        for scene in scenes:
            write_file(root / "images" / split / f"{scene.name}.jpg", scene.jpeg())
            rows = [
                (k, (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1) for k, x1, y1, x2, y2 in scene.fractions()
            ]
            write_file(
                root / "labels" / split / f"{scene.name}.txt",
                "".join(" ".join(map(str, r)) + "\n" for r in rows),
            )
    return root


def write_lst(root, splits):
    write_file(root / "classes.txt", "\n".join(SHAPES))
    for split, scenes in splits.items():
        rows = [[n, *_make_im2rec_label(scene), f"photos/{scene.name}.jpg"] for n, scene in enumerate(scenes)]
        write_file(root / f"{split}.lst", "".join("\t".join(map(str, row)) + "\n" for row in rows))
        for scene in scenes:
            write_file(root / "photos" / f"{scene.name}.jpg", scene.jpeg())
    return root


def write_rec(root, splits):
    """Uses MXNet's own writer, as im2rec does."""
    write_file(root / "classes.txt", "\n".join(SHAPES))
    for split, scenes in splits.items():
        writer = mx.recordio.MXIndexedRecordIO(str(root / f"{split}.idx"), str(root / f"{split}.rec"), "w")
        for n, scene in enumerate(scenes):
            writer.write_idx(n, pack_record(n, _make_im2rec_label(scene), scene.jpeg()))
        writer.close()
    return root


def pack_record(record_id, label, content):
    """`mx.recordio.pack`, which for an array of labels calls `ndarray.tostring`. NumPy has removed that."""
    label = np.float32(label)
    record = struct.pack(mx.recordio._IR_FORMAT, label.size, 0, record_id, 0) + label.tobytes() + content
    header, unpacked_content = mx.recordio.unpack(record)
    assert (header.id, header.label.tolist(), unpacked_content) == (record_id, label.tolist(), content)
    return record


def _make_im2rec_label(scene):
    return [4, 5, *scene.pixels.shape[1::-1], *(value for row in scene.fractions() for value in row)]


def write_rotated_image(path, upright, orientation):
    """Saves pixels so that they display as `upright` only once the EXIF orientation is applied."""
    transpose = Image.Transpose
    inverses = [None, transpose.FLIP_LEFT_RIGHT, transpose.ROTATE_180, transpose.FLIP_TOP_BOTTOM]
    inverses += [transpose.TRANSPOSE, transpose.ROTATE_90, transpose.TRANSVERSE, transpose.ROTATE_270]
    image, exif = Image.fromarray(upright), Image.Exif()
    exif[0x0112] = orientation
    stored = image if orientation == 1 else image.transpose(inverses[orientation - 1])
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    options = {"quality": 100, "subsampling": 0} if str(path).endswith("jpg") else {"lossless": True}
    stored.save(path, exif=exif, **options)
    return path


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def assert_same_detections(actual, expected, pixels=0.05, score=1e-3):
    """Compares lists in the demo's JSON form. They must not be empty, since that would compare nothing."""
    assert expected, "there are no expected detections to compare"
    assert [item["class"] for item in actual] == [item["class"] for item in expected]
    for actual_item, expected_item in zip(actual, expected, strict=True):
        assert abs(actual_item["score"] - expected_item["score"]) <= score
        np.testing.assert_allclose(actual_item["box"], expected_item["box"], atol=pixels)


def run_python(code, **environment):
    """Runs `code` in a child process that imports the package from this checkout."""
    return subprocess.run(
        [sys.executable, "-c", code],
        capture_output=True,
        text=True,
        env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
    )


def find_free_ports():
    """Loopback ports below 32768, since the model server rejects ephemeral ports.

    Each pytest-xdist worker has its own range, so that two cannot pick a port before either binds it.
    """
    first_port = 18480 + 100 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    for port in range(first_port, first_port + 100):
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            probe.close()
            yield port


def train_small(data, **options):
    return train(data, **SMALL_OPTIONS | options)


def launch_training(*arguments, **options):
    """Starts a training run."""
    command = [sys.executable, ROOT / "train_refinedet.py", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, process.kill() or process.communicate()
        time.sleep(0.01)


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def compute_weight_delta(weights, start):
    """Returns the difference of all learned weights from `start`, as one vector."""
    return np.concatenate(
        [(weights[name] - value).ravel() for name, value in start.items() if "running" not in name]
    )


def build_noise_detector(postprocess):
    """Returns a graph and its spec. Pixels (B, 3, 64, 64) are used as raw outputs, so all classes overlap."""
    spec = ModelSpec("resnet18", (64, 64), tuple("abcde"), postprocess=postprocess)
    flat = mx.sym.var("data").flatten().slice_axis(axis=1, begin=0, end=255 * 16).reshape((0, 255, 16))
    outputs = [flat.slice_axis(axis=2, begin=a, end=b) for a, b in ((0, 4), (4, 6), (6, 10), (10, 16))]
    return Graph(mx.sym.Group(outputs), {}).append_block(Postprocess(spec)), spec


def write_video(path, frames, *, rate=12, codec="libx264", times=None, rotation=None, options=None):
    """`times` are the frames' timestamps in seconds. `rotation` is the tag's counterclockwise degrees and flip."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate, options)
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        if times:
            stream.time_base = stream.cctx.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation[0], hflip=rotation[1])
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            if times:
                frame.pts, frame.time_base = round(1000 * times[index]), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(path)
