"""Parsers for the training options that are not plain numbers or choices."""

import os
import re

from refinedet_gluon.config.fields import make_float_parser, make_list_parser
from refinedet_gluon.config.model_spec import normalize_size, parse_size


def parse_path_text(text: str) -> str:
    if not text:
        raise ValueError("expected a path")
    return os.path.expanduser(text)


def parse_pretrained(text: str) -> str:
    return {"true": "imagenet", "false": "none"}.get(text) or parse_path_text(text)


def parse_size_or_none(text: str) -> str:
    return text if text == "none" else normalize_size(text)


def parse_optional_size(text: str | None) -> tuple[int, int] | None:
    return None if text is None or text == "none" else parse_size(text)


def parse_scale_range(text: str) -> tuple[float, ...]:
    scales = make_list_parser(make_float_parser(0.001, 2))(text)
    if scales and (len(scales) != 2 or scales[0] >= scales[1]):
        raise ValueError("expected two increasing fractions of the input size, such as 0.2,0.9")
    return scales


def parse_pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise ValueError(f"expected a regular expression ({error})") from None
