"""A model's configuration: everything but its weights."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, fields, replace
from typing import Any

from refinedet_gluon.config.detectors import DETECTORS, DetectorConfig
from refinedet_gluon.config.fields import (
    list_options,
    make_choice_parser,
    parse_argument,
    validate_option_names,
)
from refinedet_gluon.config.postprocess import DEFAULT_SCORE_THRESHOLD, PostprocessConfig
from refinedet_gluon.runtime.errors import InputError, format_option

MIN_SIDE, MAX_SIDE = 64, 4096
DEFAULT_MAX_DISTORTION = 3.0
CAFFE_NORMALIZATION: dict[str, Any] = {"mean": (123.0, 117.0, 104.0), "std": (1.0, 1.0, 1.0)}


@dataclass(frozen=True)
class ModelSpec:
    """What a model file records, so that loading it needs no options."""

    network: str
    size_hw: tuple[int, int]
    classes: tuple[str, ...]
    detector: str = "refinedet"
    anchor_sizes: tuple[float, ...] = ()  # empty selects the authors' sizes
    anchor_scale: float = 1.0
    # For RGB in 0..255. These are ImageNet's.
    mean: tuple[float, ...] = (123.675, 116.28, 103.53)
    std: tuple[float, ...] = (58.395, 57.12, 57.375)
    # The paper's ablations. The third, no negative filter, is an `objectness_floor` of 0.
    two_step: bool = True
    tcb: bool = True
    fc6_dilation: int | None = None  # for VGG-16 weights trained with a dilation other than the authors' 3
    tile_hw: tuple[int, int] | None = None  # if set, the input is each tile of this many image pixels
    antialias: bool = False  # whether resizing averages pixels when it shrinks an image by more than half
    # An image whose aspect ratio differs from the input's by more than this factor is split into tiles.
    max_distortion: float | None = None
    score_threshold: float = DEFAULT_SCORE_THRESHOLD  # the default for inference
    postprocess: PostprocessConfig = field(default_factory=PostprocessConfig)

    def __post_init__(self) -> None:
        parse_argument("detector", self.detector, make_choice_parser(list(DETECTORS)))
        config, detector = self.detector_config, format_option("detector", self.detector)
        if not self.classes or len(set(self.classes)) < len(self.classes):
            raise InputError("a model needs at least one class, and class names must be unique")
        if not self.anchor_sizes:
            object.__setattr__(self, "anchor_sizes", config.compute_anchor_sizes(self.size_hw))
        if len(self.anchor_sizes) not in config.anchor_layouts:
            raise InputError(
                f"{format_option('anchor_sizes')}: {detector} needs "
                f"{' or '.join(map(str, config.anchor_layouts))} sizes, not {len(self.anchor_sizes)}"
            )
        if config.required_network not in (None, self.network):
            raise InputError(f"{detector} needs {format_option('network', config.required_network)}")
        if not (config.has_arm or (self.two_step and self.tcb)):
            raise InputError(f"{detector} has no second step or TCB to disable; omit those options")
        if min(self.size_hw) < config.min_side:
            raise InputError(
                f"input size {format_size(self.size_hw)}: {detector} needs sides of at least "
                f"{config.min_side}; try {config.default_side} or 512"
            )

    @property
    def detector_config(self) -> DetectorConfig:
        return DETECTORS[self.detector]

    @property
    def name(self) -> str:
        """The name that `get_model` takes."""
        return f"{self.detector}_{format_size(self.size_hw)}_{self.network}"

    def compute_scale_xy(self, image_hw: tuple[int, ...]) -> tuple[float, float]:
        """Returns the input pixels per pixel of an image of size `image_hw`."""
        height, width = map(min, image_hw, self.tile_hw or image_hw)
        return self.size_hw[1] / width, self.size_hw[0] / height

    def compute_distortion(self, image_hw: tuple[int, ...]) -> float:
        """Returns the factor, at least 1, by which resizing changes the aspect ratio of an image."""
        scales = self.compute_scale_xy(image_hw)
        return max(scales) / min(scales)

    def apply_overrides(self, size: int | str | None = None, **postprocess: Any) -> ModelSpec:
        """Returns a copy with overrides that need no training: `size` and `PostprocessConfig`'s fields."""
        validate_option_names(postprocess, list_options(PostprocessConfig))
        size_hw = self.size_hw if size is None else parse_argument("size", size, parse_size)
        return replace(self, size_hw=size_hw, postprocess=replace(self.postprocess, **postprocess))

    @classmethod
    def from_name(cls, name: str, classes: tuple[str, ...], **options: Any) -> ModelSpec:
        try:
            detector, size, network = name.split("_", 2)
            size_hw = parse_size(size)
        except ValueError:
            raise InputError(
                f"unknown model {name!r}; write DETECTOR_SIZE_NETWORK, such as refinedet_512_vgg16, "
                f"with sides from {MIN_SIDE} to {MAX_SIDE}"
            ) from None
        validate_option_names(
            options, [f.name for f in fields(cls) if f.name not in ("network", "size_hw", "detector")]
        )
        return cls(network, size_hw, classes, detector, **options)


def parse_size(text: str) -> tuple[int, int]:
    """Parses "512" or "WIDTHxHEIGHT", or the text of a tuple (width, height), as (height, width)."""
    if match := re.fullmatch(r"([0-9]+)(?:[xX,]([0-9]+))?", text):
        width, height = int(match[1]), int(match[2] or match[1])
        if min(width, height) >= MIN_SIDE and max(width, height) <= MAX_SIDE:
            return height, width
    raise ValueError(
        f"expected a side such as 512, or WIDTHxHEIGHT such as 640x384, from {MIN_SIDE} to {MAX_SIDE}"
    )


def format_size(size_hw: tuple[int, int]) -> str:
    height, width = size_hw
    return str(width) if width == height else f"{width}x{height}"


def normalize_size(text: str) -> str:
    """Validates a size and returns its canonical form."""
    return format_size(parse_size(text))
