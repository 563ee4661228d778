"""The HTTP front of the model server, which supplies what that lacks.

The server drops the query of /predictions, answers /ping with 200 while no worker runs, fails on a photo with
a form's content type, and loses the requests of a worker that dies.
"""

import asyncio
import re
import time
from contextlib import suppress

import aiohttp
from aiohttp import web
from yarl import URL

from refinedet_gluon.deploy.replies import make_error_reply
from refinedet_gluon.deploy.server.plan import MAX_REQUEST_BYTES, MODEL_NAME, ServerPlan

_PROBE_IMAGE = b"P5 8 8 255 " + bytes(64)
_FORM_TYPE = "application/x-www-form-urlencoded"
_FORM_FIELD_NAME = re.compile(rb'\r\nContent-Disposition: form-data; name="([^"]{0,100})"')
_UPLOAD_TIMEOUT_SECONDS = 60
_HEALTH_SECONDS = 5  # for which a prediction shows that the server works, and for which a probe may wait


class Gateway:
    def __init__(self, session: aiohttp.ClientSession, plan: ServerPlan) -> None:
        """`session` connects to the server's inference socket."""
        self._session, self._slots = session, asyncio.Semaphore(plan.max_open_requests)
        self._success_time = float("-inf")

    def create_application(self) -> web.Application:
        application = web.Application(client_max_size=MAX_REQUEST_BYTES)
        application.router.add_get("/ping", self._check_health)
        for method in ("POST", "PUT"):
            application.router.add_route(method, f"/predictions/{MODEL_NAME}", self._handle_prediction)
        application.router.add_route("*", "/{path:.*}", _reject_path)
        return application

    async def send_probe(self) -> web.Response:
        return await self._forward(_PROBE_IMAGE, "image/x-portable-graymap", "")

    async def _handle_prediction(self, request: web.Request) -> web.Response:
        async with self._slots:
            try:
                if (request.content_length or 0) > MAX_REQUEST_BYTES:
                    raise web.HTTPRequestEntityTooLarge(MAX_REQUEST_BYTES, request.content_length or 0)
                async with asyncio.timeout(_UPLOAD_TIMEOUT_SECONDS):
                    body = await request.read()
            except web.HTTPRequestEntityTooLarge:
                return _make_error(
                    413, f"the request is over {MAX_REQUEST_BYTES // 2**20} MiB; shrink the image"
                )
            except (TimeoutError, ConnectionError):
                return _make_error(408, f"the upload did not finish within {_UPLOAD_TIMEOUT_SECONDS} seconds")
            content_type = request.headers.get("Content-Type", "")
            # curl gives a form's type to any `--data-binary`.
            is_form = request.content_type == _FORM_TYPE and re.match(rb"\w+=", body)
            if not (is_form or request.content_type == "multipart/form-data"):
                content_type = "application/octet-stream"
            names = [name.encode(errors="replace") for name, _ in request.query.items()]
            names += _FORM_FIELD_NAME.findall(body) if request.content_type == "multipart/form-data" else []
            if len(set(names)) < len(names):  # the server would keep only the last
                return _make_error(400, "a field is repeated; send one image in each request")
            response = await self._forward(body, content_type, request.rel_url.raw_query_string)
            if response.status >= 500:  # the server replaces a worker that has died
                response = await self._forward(body, content_type, request.rel_url.raw_query_string)
            return response

    async def _check_health(self, request: web.Request) -> web.Response:
        if time.monotonic() - self._success_time > _HEALTH_SECONDS:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.send_probe(), _HEALTH_SECONDS)
        is_healthy = time.monotonic() - self._success_time <= _HEALTH_SECONDS
        return web.json_response(
            {"status": "Healthy" if is_healthy else "Unhealthy"}, status=200 if is_healthy else 503
        )

    async def _forward(self, body: bytes, content_type: str, query: str) -> web.Response:
        # Unlike /predictions, this route passes the query to the handler.
        url = URL(f"http://server/models/{MODEL_NAME}/invoke?{query}", encoded=True)
        try:
            async with self._session.post(
                url, data=aiohttp.BytesPayload(body, content_type=content_type)
            ) as response:
                status, content = response.status, await response.read()
        except (aiohttp.ClientError, TimeoutError):
            return _make_error(503, "the model server did not answer")
        if status == 200:
            self._success_time = time.monotonic()
        elif re.search(rb'"type": "(\w*Decoder|IllegalArgument)Exception', content):
            return _make_error(400, "the form or the query is malformed")
        return web.Response(body=content, status=status, content_type="application/json")


async def _reject_path(request: web.Request) -> web.Response:
    status = 405 if request.path == f"/predictions/{MODEL_NAME}" else 404
    return _make_error(status, f"POST an image to /predictions/{MODEL_NAME}, or GET /ping")


def _make_error(status: int, message: str) -> web.Response:
    return web.json_response(make_error_reply(status, message)[1], status=status)
