"""Every command's flags. This module imports no slow package."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from refinedet_gluon.cli.flags import Parser
from refinedet_gluon.cli.port_flags import PORT_ALIASES, PORT_OBSOLETE_FLAGS
from refinedet_gluon.config.choices import (
    DATA_FORMATS,
    ENGINES,
    EXPORT_FORMATS,
    LABEL_FORMATS,
    METRICS,
    PRECISIONS,
)
from refinedet_gluon.config.fields import (
    make_choice_parser,
    make_float_parser,
    make_int_parser,
)
from refinedet_gluon.config.model_spec import normalize_size
from refinedet_gluon.config.postprocess import PostprocessConfig
from refinedet_gluon.config.recipes import RECIPES
from refinedet_gluon.config.train_settings import TrainSettings
from refinedet_gluon.runtime.output_paths import DEFAULT_SHEET_PATH


def _add_data_flags(parser: Parser, help: str, *, required: bool = True) -> None:
    parser.add(
        "--data",
        str,
        f"{help}; repeat it to combine several",
        metavar="PATH",
        required=required,
        action="append",
    )
    parser.add(
        "--data-format",
        make_choice_parser(DATA_FORMATS),
        f"if the data has several label formats: {', '.join(DATA_FORMATS)}",
    )
    parser.add("--class-names", str, "a file of names, or a list such as cat,dog, for numbered classes")


def _add_plugin_flag(parser: Parser) -> None:
    parser.add(
        "--plugin", Path, "a Python file to run first, which registers your own backbone", metavar="FILE"
    )


def _add_model_flags(parser: Parser, default_precision: str) -> None:
    parser.add(
        "--model",
        str,
        "a .params model, a run's directory or an export (default: the shipped model)",
        metavar="M",
    )
    parser.add("--data-shape", normalize_size, "an input size other than the model's, such as 512 or 640x384")
    parser.add(
        "--precision",
        make_choice_parser(PRECISIONS),
        f"{', '.join(PRECISIONS)} (default: {default_precision})",
    )
    parser.add_argument(
        "--released-limits",
        action="store_true",
        help="the limits of the authors' code: 1000 candidates per class, 500 kept",
    )
    _add_plugin_flag(parser)
    parser.add_settings(PostprocessConfig, default_label="default: the model's, usually")


def _add_detector_flags(parser: Parser, default_precision: str) -> None:
    _add_model_flags(parser, default_precision)
    parser.add("--gpus", str, "GPUs such as 0 or 0,1 (default: the CPU)", default="")
    parser.add(
        "--batch-size",
        make_int_parser(1, 1024),
        "images per batch (default: 8 for each GPU, 1 on a CPU)",
        metavar="N",
    )
    parser.add(
        "--tile",
        normalize_size,
        "also run on overlapping tiles of SIZE pixels (default: from the image's size)",
        nargs="?",
        const=True,
        default=False,
        metavar="SIZE",
    )
    parser.add_argument(
        "--flip", action="store_true", help="also run on the mirrored image, and merge by box voting"
    )
    parser.add(
        "--multi-scale",
        make_choice_parser(("voc", "coco")),
        "RefineDet+: --flip at the authors' scales for voc (the default) or coco",
        nargs="?",
        const="voc",
        default=False,
    )
    parser.add_argument(
        "--soft-nms", action="store_true", help="after NMS, decay the scores of boxes that still overlap"
    )
    parser.add(
        "--engine",
        make_choice_parser(ENGINES),
        "mxnet (the default), or torch for GPUs that MXNet does not support",
        default="mxnet",
    )


def _add_demo_flags(parser: Parser) -> None:
    parser.add_argument(
        "sources",
        nargs="*",
        metavar="SOURCE",
        help="images, videos, directories, globs, or a camera such as camera:0 (default: a sample photo)",
    )
    parser.add(
        "--out",
        Path,
        "the directory for annotated images (default: detections)",
        default="detections",
        metavar="DIR",
    )
    parser.add("--json", Path, "also write the detections here", metavar="FILE")
    parser.add(
        "--thresh",
        make_float_parser(0, 1),
        "the score threshold (default: the model's, which training chose; 0.5 for the shipped one)",
    )
    parser.add("--classes", str, "report only these classes, such as cat,dog", metavar="NAMES")
    parser.add(
        "--labels",
        make_choice_parser(LABEL_FORMATS),
        f"write --out as a data set with the detections as labels: {', '.join(LABEL_FORMATS)}",
        metavar="FORMAT",
    )
    parser.add_argument("--no-pictures", action="store_true", help="write no annotated images")
    _add_detector_flags(parser, "auto")


def _add_train_flags(parser: Parser) -> None:
    parser.add("--config", Path, "a YAML file of settings; flags override it", metavar="FILE")
    parser.add_argument(
        "--resume", action="store_true", help="continue the run in --out, or the unfinished one in runs/"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="print the settings and the schedule, and stop"
    )
    _add_plugin_flag(parser)
    parser.usage = "%(prog)s --data PATH [--minutes N] [--out DIR] [other flags]"
    parser.add_settings(TrainSettings, defaults=RECIPES["finetune"], is_grouped=True)
    parser.add_aliases(PORT_ALIASES)
    parser.obsolete_flags = PORT_OBSOLETE_FLAGS
    parser.epilog = "The defaults shown are those of the finetune recipe."


def _add_eval_flags(parser: Parser) -> None:
    _add_data_flags(parser, "the data set's directory or label file")
    parser.add("--split", str, "the split to evaluate (default: test, else val, else all)")
    parser.add(
        "--metric", make_choice_parser(list(METRICS)), f"{', '.join(METRICS)} (default: the data set's own)"
    )
    parser.add(
        "--detections",
        Path,
        "evaluate a COCO results file or a directory of VOC's, not a model",
        metavar="PATH",
    )
    parser.add(
        "--save-detections",
        Path,
        "write results: COCO's for a .json name, else VOC's directory",
        metavar="PATH",
    )
    parser.add("--json", Path, "also write the metrics here", metavar="FILE")
    parser.add("--plots", Path, "write plots here, and report.html with the errors", metavar="DIR")
    parser.add(
        "--thresh",
        make_float_parser(0, 1),
        "the score threshold for precision, recall and F1 (default: the model's)",
    )
    _add_detector_flags(parser, "fp32")


def _add_check_flags(parser: Parser) -> None:
    _add_data_flags(parser, "the data set's directory or label file")
    parser.add("--json", Path, "also write the report here", metavar="FILE")
    parser.add(
        "--sheet",
        Path,
        f"the contact sheet of augmented samples (default: {DEFAULT_SHEET_PATH})",
        default=DEFAULT_SHEET_PATH,
        metavar="FILE",
    )
    parser.add_settings(
        TrainSettings, only=("data_shape", "anchor_scale", "max_expand", "min_crop", "color", "seed")
    )


def _add_export_flags(parser: Parser) -> None:
    parser.add(
        "--format",
        make_choice_parser(EXPORT_FORMATS),
        f"{', '.join(EXPORT_FORMATS)} (default: by the suffix of --out, else symbol)",
    )
    parser.add(
        "--out", str, "the path of the new files, without their suffixes", metavar="PREFIX", required=True
    )
    _add_model_flags(parser, "fp32")
    _add_data_flags(parser, "images to calibrate int8 on, and to verify the export with", required=False)
    parser.add(
        "--thresh", make_float_parser(0, 1), "mar: the server's score threshold (default: the model's)"
    )
    parser.add_argument("--raw-outputs", action="store_true", help="onnx: stop before NMS, for TensorRT")


def _add_serve_flags(parser: Parser) -> None:
    parser.add(
        "--host",
        str,
        "the address to listen on; there is no authentication (default: 127.0.0.1)",
        default="127.0.0.1",
    )
    parser.add(
        "--port", make_int_parser(0, 65535), "0 for any free one (default: 8080)", default=8080, metavar="N"
    )
    parser.add("--gpus", str, "GPUs such as 0 or 0,1 (default: the CPU)", default="")
    parser.add(
        "--workers", make_int_parser(1, 256), "processes (default: from the cores or GPUs)", metavar="N"
    )
    parser.add(
        "--batch-size",
        make_int_parser(1, 1024),
        "requests per batch (default: 8 on a GPU, else 1)",
        metavar="N",
    )
    parser.add(
        "--thresh", make_float_parser(0, 1), "the threshold of a request without one (default: the model's)"
    )
    _add_model_flags(parser, "auto")
    _add_data_flags(parser, "images to calibrate int8 on", required=False)


def _add_import_flags(parser: Parser) -> None:
    parser.add(
        "weights",
        Path,
        "the authors' .caffemodel, or a .params file of the MXNet port or of GluonCV's VGG-16 SSD",
        metavar="WEIGHTS",
    )
    parser.add("--out", Path, "the model to write", metavar="MODEL.params", required=True)
    parser.add("--class-names", str, "a file of names, or a list such as cat,dog (default: VOC's or COCO's)")
    parser.add("--data-shape", normalize_size, "the size that it was trained at (default: from the file)")


class Command(NamedTuple):
    summary: str
    module: str  # in this directory; its `run` takes the parsed flags
    add_flags: Callable[[Parser], None]


COMMANDS = {
    "demo": Command("Detect objects in images or video, and draw them.", "demo", _add_demo_flags),
    "train": Command("Train a detector.", "train", _add_train_flags),
    "eval": Command("Evaluate a model, or a file of detections, on a data set.", "evaluate", _add_eval_flags),
    "check": Command("Count and check a data set's labels before training.", "check_data", _add_check_flags),
    "export": Command("Write a model for MXNet, its model server or ONNX.", "export", _add_export_flags),
    "serve": Command("Serve a model over HTTP, with MXNet Model Server.", "serve", _add_serve_flags),
    "import": Command("Convert third-party RefineDet or SSD weights.", "import_weights", _add_import_flags),
    "doctor": Command(
        "Show what is installed and usable, and how to fix what is not.", "doctor", lambda parser: None
    ),
}
