"""Parsing a prediction request: an upload, a form or JSON, with any query parameters."""

from __future__ import annotations

import base64
import json
import re
from typing import Any

from refinedet_gluon.config.fields import make_float_parser
from refinedet_gluon.runtime.errors import InputError

_IMAGE_FIELDS = ("body", "data", "image")
_USAGE = "send one image as the body, the form field `data`, or base64 `data` in JSON; `thresh` is optional"


def parse_request(request: dict[str, Any], default_threshold: float) -> tuple[bytes, float]:
    """Returns the encoded image and the score threshold. The server calls a raw upload "body"."""
    fields = {name: value for name, value in request.items() if name != "model_name"}  # of /invocations
    if (document := _parse_json(fields.get("body"))) is not None:
        del fields["body"]
        if "thresh" in fields.keys() & document.keys():
            raise InputError("`thresh` is in both the query and the body; send it once")
        fields |= {name: _decode_base64(x) if name in _IMAGE_FIELDS else x for name, x in document.items()}
    threshold = _parse_threshold(fields.pop("thresh", default_threshold))
    # A form's only file may have any name.
    if unknown := [name for name in fields if name not in _IMAGE_FIELDS and (len(fields) > 1 or document)]:
        raise InputError(f"unknown field {unknown[0][:40]!r}; {_USAGE}")
    if (
        len(fields) != 1
        or not isinstance(image := next(iter(fields.values())), (bytes, bytearray))
        or not image
    ):
        raise InputError(_USAGE)
    return bytes(image), threshold


def _parse_json(body: Any) -> dict[str, Any] | None:
    """Returns None unless `body` starts as a JSON object. Some servers have already parsed it."""
    if isinstance(body, dict):
        return body
    if not isinstance(body, (bytes, bytearray)) or not re.match(rb"(\xef\xbb\xbf)?\s*\{", body):
        return None
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise InputError(f"the body is not valid JSON; {_USAGE}") from None


def _decode_base64(text: Any) -> bytes:
    """Accepts line breaks, the URL-safe alphabet, and the prefix of a data URL."""
    try:
        return base64.b64decode("".join(text.rpartition("base64,")[2].split()), "-_", validate=True)
    except (AttributeError, ValueError):
        raise InputError(
            "the image in the JSON body is not a base64 string; encode the file's bytes"
        ) from None


def _parse_threshold(value: Any) -> float:
    text = value.decode(errors="replace") if isinstance(value, (bytes, bytearray)) else str(value)
    try:
        return make_float_parser(0, 1)(text)
    except ValueError as error:
        raise InputError(f"thresh is {text[:40]!r}; {error}") from None
