"""A `.mar` archive for MXNet Model Server that needs MXNet and OpenCV, but not this package."""

import importlib
import json
import re
import shlex
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from refinedet_gluon.boxes.detections import Detections
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.deploy import handler
from refinedet_gluon.deploy.worker_options import MODEL_PREFIX, OPTIONS_FILE
from refinedet_gluon.graph.graph import Graph
from refinedet_gluon.inference.drawing import write_image
from refinedet_gluon.runtime.errors import InputError, RunError, format_option
from refinedet_gluon.runtime.files import read_text, write_json, write_text
from refinedet_gluon.runtime.packages import import_extra
from refinedet_gluon.weights.exported import write_exported

CONFIG_FILE = "config.properties"
CONFIG = """\
# Loopback only. The server has no authentication, so put a proxy in front of it before you expose it.
inference_address=http://127.0.0.1:8080
management_address=http://127.0.0.1:8081
# 64 MiB. The server's own limit of 6.5 MB rejects many phone photos.
max_request_size=67108864
# Pass every upload to the handler as bytes, whatever its content type.
decode_input_request=false
# Java would otherwise accumulate gigabytes of finished requests between garbage collections.
vmargs=-Xmn32m
# The server starts one worker per GPU, or else per core. To start fewer:
# default_workers_per_model=2
"""
# The handler's transitive imports, by package. They must run under Python 3.9.
BUNDLED_MODULES = {
    "backends": ("devices",),
    "backends.mxnet": ("passes", "runner", "transfers"),
    "backends.mxnet.cpu": ("*",),
    "boxes": ("detections", "overlap"),
    "config": ("detectors", "fields", "model_spec", "postprocess", "spec_schema"),
    "data": ("images", "pixels"),
    "deploy": ("replies", "request_fields", "service", "worker_options"),
    "graph": ("casts", "folding", "graph", "rewriter"),
    "inference": ("preprocess", "tile_search", "tiling"),
    "runtime": (
        "cpu",
        "cuda",
        "errors",
        "files",
        "framework",
        "numpy_aliases",
        "packages",
        "patching",
    ),
    "symbols": ("indexing", "nms", "top_k"),
    "weights": ("exported", "params_file"),
}
# The copies get their own package name, so a version installed on the server can never shadow them.
_PACKAGE, BUNDLED_PACKAGE = "refinedet_gluon", "refinedet_served"


def check_archive_name(prefix: Path) -> None:
    import_extra("model_archiver", extra="serve")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", prefix.name):
        raise InputError(
            f"{format_option('out', prefix)}: the name is used in a URL; use letters, digits, - and _"
        )


def write_archive(path: Path, graph: Graph, spec: ModelSpec, precision: str, score_threshold: float) -> None:
    with TemporaryDirectory(dir=path.parent) as directory:
        write_exported(str(Path(directory, MODEL_PREFIX)), graph, spec, precision)
        write_json(Path(directory, OPTIONS_FILE), {"thresh": score_threshold, "precision": precision})
        _copy_module(Path(handler.__file__), Path(directory, "handler.py"))
        for package, patterns in BUNDLED_MODULES.items():
            # In an editable install, `symbols` need not be inside the package's directory.
            source_directory = Path(*importlib.import_module(f"{_PACKAGE}.{package}").__path__)
            for source in (file for pattern in patterns for file in source_directory.glob(f"{pattern}.py")):
                _copy_module(source, Path(directory, BUNDLED_PACKAGE, *package.split("."), source.name))
        options = {
            "model-name": path.stem,
            "model-path": directory,
            "export-path": path.parent,
            "handler": "handler:handle",
        }
        code = "from model_archiver.model_packaging import generate_model_archive as main; main()"
        _run_python("model-archiver", code, [f"--{name}={value}" for name, value in options.items()])


def run_archive_inference(
    path: Path, images: Sequence[np.ndarray], classes: tuple[str, ...]
) -> list[Detections]:
    """Runs the archive's own code on RGB images, in a process that cannot import this package."""
    code = (
        f"import json, sys; sys.modules['{_PACKAGE}'] = None; directory, *paths = sys.argv[1:];"
        "sys.path.insert(0, directory); from handler import load_service;"
        "requests = [{'body': open(path, 'rb').read()} for path in paths];"
        "print(json.dumps(load_service(directory).process_requests(requests)))"
    )
    with TemporaryDirectory(dir=path.parent) as directory, zipfile.ZipFile(path) as archive:
        archive.extractall(directory)
        image_paths = [Path(directory, f"{index}.bmp") for index in range(len(images))]
        for image_path, image in zip(image_paths, images, strict=True):
            write_image(image_path, image)
        output = _run_python("the archive's handler", code, [directory, *map(str, image_paths)])
    return [
        Detections.from_rows(
            [(classes.index(item["class"]), item["score"], *item["box"]) for item in items], classes
        )
        for _, items in json.loads(output)
    ]


def format_start_command(archive: Path) -> str:
    store = archive.absolute().parent
    options = ["--mms-config", str(store / CONFIG_FILE), "--model-store", str(store)]
    return f"multi-model-server --start {shlex.join(options)} --models {archive.stem}={archive.name}"


def _copy_module(source: Path, target: Path) -> None:
    write_text(target, read_text(source).replace(f"from {_PACKAGE}.", f"from {BUNDLED_PACKAGE}."))


def _run_python(description: str, code: str, arguments: Sequence[str]) -> str:
    """Runs `code` in a child process, and returns its stdout."""
    process = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    if process.returncode:
        reason = process.stderr.strip().rpartition("\n")[2] or f"status {process.returncode}"
        raise RunError(f"{description} failed ({reason}); nothing was exported")
    return process.stdout
