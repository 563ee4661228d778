"""The post-processing options. The defaults are the paper's; each model records its own."""

from dataclasses import dataclass

from refinedet_gluon.config.fields import (
    define_option,
    make_float_parser,
    make_int_parser,
    parse_bool,
    validate_fields,
)

DEFAULT_OBJECTNESS_THRESHOLD = 0.01  # 1 - 0.99, the paper's background threshold
DEFAULT_SCORE_THRESHOLD = 0.5  # for a model that records none; evaluation uses `score_floor` instead


@dataclass(frozen=True)
class PostprocessConfig:
    objectness_floor: float = define_option(
        DEFAULT_OBJECTNESS_THRESHOLD,
        make_float_parser(0, 1),
        "drop anchors whose ARM object probability is below this",
    )
    score_floor: float = define_option(
        0.01, make_float_parser(0, 1), "drop detections whose score is this or less"
    )
    candidates: int = define_option(
        400, make_int_parser(1, 10_000), "top-scoring (anchor, class) pairs that enter NMS"
    )
    per_class: bool = define_option(
        False, parse_bool, "apply the candidates limit to each class, not to the image"
    )
    nms: float = define_option(
        0.45, make_float_parser(0.01, 1), "IoU above which NMS suppresses a box of the same class"
    )
    vote: float = define_option(
        0.0,
        make_float_parser(0, 0.99),
        "average each kept box with its class's candidates above this IoU; 0 for no voting",
    )
    keep: int = define_option(200, make_int_parser(1, 10_000), "maximum detections per image")

    def __post_init__(self) -> None:
        validate_fields(self)
