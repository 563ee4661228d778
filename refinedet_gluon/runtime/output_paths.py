"""Validating output paths before any work starts, so that a wrong path never overwrites a user's file."""

import os
import re
from pathlib import Path

from refinedet_gluon.runtime.errors import InputError, format_option
from refinedet_gluon.runtime.files import prepare_output_path, wrap_read_errors

DEFAULT_SHEET_PATH = Path("runs/check/samples.jpg")
# These match the start of the JSON files that this package writes.
REPORT_PATTERN = rb'\[\s*(\]|\{"image":)|\{\s*"(metric|format)":'
COCO_RESULTS_PATTERN = rb'\[\s*(\]|\{\s*"image_id":)'


def check_output_file(option_name: str, path: Path | None, header_pattern: bytes = REPORT_PATTERN) -> None:
    """Raises `InputError` if `path` is not writable, or has content that does not match `header_pattern`."""
    if path is None:
        return
    if path.is_file():
        with wrap_read_errors(path), open(path, "rb") as file:
            header = file.read(100)
        if header.strip() and not re.match(header_pattern, header):
            raise InputError(
                f"{format_option(option_name, path)}: this would replace a file that is not an earlier "
                "result; name a new one"
            )
    elif path.is_dir() or not path.exists():  # as opposed to a device or pipe
        prepare_output_path(path)


def check_output_directory(option_name: str, path: Path | None) -> None:
    if path is not None and path.exists() and not path.is_dir():
        raise InputError(f"{format_option(option_name, path)}: this is a file; name a directory")


def check_json_path(json_path: Path | None, **other_paths: Path | None) -> None:
    """Raises `InputError` if another output, given by its option's name, would be written to `json_path`."""
    for option_name, path in other_paths.items():
        is_file = json_path is not None and (json_path.is_file() or not json_path.exists())
        if is_file and path and os.path.realpath(path) == os.path.realpath(str(json_path)):
            raise InputError(
                f"{format_option('json', json_path)} and {format_option(option_name, path)} are one path; "
                "give each its own"
            )
