"""The model server's entry point. An archive holds this file and `archive.BUNDLED_MODULES`.

No exception leaves `handle`: the server would kill the worker, and fail or never answer its requests.
"""

from __future__ import annotations

import logging
from typing import Any

from refinedet_gluon.deploy.replies import encode_replies, make_error_reply
from refinedet_gluon.deploy.worker_options import read_worker_options

_services: dict[str, Any] = {}  # by directory: a `Service`, or the exception that loading raised


def handle(requests: list[dict[str, Any]] | None, context: Any) -> list[bytes] | None:
    """The server calls this once with no requests, to load the model, and then with each batch."""
    directory = context.system_properties["model_dir"]
    if requests is None:
        try:
            _services[directory] = load_service(directory, context.system_properties.get("gpu_id"))
        except Exception as error:
            logging.exception("the worker could not load the model")
            _services[directory] = error
        return None
    if isinstance(service := _services[directory], Exception):
        reply = make_error_reply(503, f"the worker could not load the model ({service!r})")
        return encode_replies([reply] * len(requests), context)
    return encode_replies(_process_requests(service, requests), context)


def load_service(directory: str, gpu_id: int | None = None) -> Any:
    options = read_worker_options(directory, gpu_id)  # it may set the threads, so it precedes MXNet's import
    from refinedet_gluon.deploy.service import Service

    return Service(directory, options)


def _process_requests(service: Any, requests: list[dict[str, Any]]) -> list[tuple[int, Any]]:
    """After an unexpected failure the requests run one by one, so that only its cause fails."""
    try:
        return service.process_requests(requests)
    except Exception as error:
        if len(requests) > 1:
            return [reply for request in requests for reply in _process_requests(service, [request])]
        logging.exception("a request failed")
        return [make_error_reply(500, f"detection failed ({error!r})")]
