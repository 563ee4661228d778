"""A worker's replies, in a form that the model server can always parse.

Its `ModelResponseDecoder` kills the worker if a socket read ends inside a reply's status code or its headers.
Its reads end at multiples of 16 bytes. So replies have no headers, and each is padded to a multiple of 16
bytes, which keeps every status code at an offset of 6 from one.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

_ALIGNMENT = 16
_CONTENT_TYPE = "application/json"
_INTEGER_BYTES = 6 * 4  # a reply's status, its header count, and the lengths of its four strings


def make_error_reply(status: int, message: str) -> tuple[int, Any]:
    return status, {"code": status, "message": message}


def encode_replies(replies: Sequence[tuple[int, Any]], context: Any) -> list[bytes]:
    """Sets each reply's HTTP status in the server's `context`, and returns the bodies."""
    context.get_response_content_type = lambda index: _CONTENT_TYPE  # its setter would add a header
    bodies = []
    for index, (status, value) in enumerate(replies):
        context.set_response_status(status, phrase := HTTPStatus(status).phrase, index)
        body = json.dumps(value).encode()
        size = _INTEGER_BYTES + len(context.get_request_id(index) + _CONTENT_TYPE + phrase) + len(body)
        bodies.append(body + b" " * (-size % _ALIGNMENT))
    return bodies
