"""Serving an archive until a signal arrives."""

import asyncio
import json
import socket
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web

from refinedet_gluon.deploy.server.gateway import Gateway
from refinedet_gluon.deploy.server.plan import MODEL_NAME, ServerPlan
from refinedet_gluon.deploy.server.process import ServerProcess, get_socket_path, run_model_server
from refinedet_gluon.runtime.errors import InputError, RunError, format_option
from refinedet_gluon.runtime.signals import list_stop_signals

_START_TIMEOUT_SECONDS, _REQUEST_TIMEOUT_SECONDS, _DRAIN_TIMEOUT_SECONDS = 180, 300, 8
_MAX_BATCH_DELAY_MILLISECONDS = 5


def bind_socket(host: str, port: int) -> socket.socket:
    """It does not listen yet, so that a client is refused until the server is ready."""
    listener = None
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        if listener:
            listener.close()
        raise InputError(
            f"cannot listen on {host} port {port} ({getattr(error, 'strerror', error)}); "
            f"change {format_option('host')} or {format_option('port')}"
        ) from None
    return listener


def run_until_signal(coroutine: Coroutine[Any, Any, None]) -> None:
    """The first stop signal cancels `coroutine`. Later ones do not interrupt its clean-up."""

    async def run_task() -> None:
        task = asyncio.ensure_future(coroutine)
        for signum in list_stop_signals():
            asyncio.get_running_loop().add_signal_handler(signum, lambda: task.cancelling() or task.cancel())
        with suppress(asyncio.CancelledError):
            await task

    asyncio.run(run_task())


async def serve_archive(
    directory: Path,
    plan: ServerPlan,
    listener: socket.socket,
    write_archive: Callable[[], Coroutine[Any, Any, None]],
    report_ready: Callable[[], None],
) -> None:
    """Serves the archive that `write_archive` puts into `directory`. Raises `RunError` on failure."""
    async with AsyncExitStack() as stack:
        server = await stack.enter_async_context(run_model_server(directory, plan))
        output_task = asyncio.create_task(server.read_output())
        stack.push_async_callback(_cancel_task, output_task)
        await write_archive()  # while Java starts
        gateway = Gateway(await stack.enter_async_context(_open_session(directory, "inference")), plan)
        try:
            async with asyncio.timeout(_START_TIMEOUT_SECONDS):
                await _register_model(server, plan)
                response = await gateway.send_probe()
        except (TimeoutError, aiohttp.ClientError):
            raise RunError(f"the model server did not start: {server.find_error()}") from None
        if response.status != 200:
            raise RunError(f"the model server cannot predict: {json.loads(str(response.text))['message']}")
        runner = web.AppRunner(
            gateway.create_application(), access_log=None, shutdown_timeout=_DRAIN_TIMEOUT_SECONDS
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)  # answers the open requests while the server still runs
        await web.SockSite(runner, listener, backlog=1024).start()
        server.is_output_shown = True
        report_ready()
        await asyncio.shield(output_task)
        raise RunError("the model server has died; start it again")


async def _register_model(server: ServerProcess, plan: ServerPlan) -> None:
    """Returns once every worker has loaded the model."""
    parameters: dict[str, str | int] = {
        **{"url": f"{MODEL_NAME}.mar", "model_name": MODEL_NAME, "synchronous": "true"},
        **{"initial_workers": plan.worker_count, "batch_size": plan.batch_size},
        "max_batch_delay": _MAX_BATCH_DELAY_MILLISECONDS,
    }
    async with _open_session(server.directory, "management") as session:
        while True:
            try:
                async with session.post("http://server/models", params=parameters) as response:
                    if not response.ok:
                        await asyncio.sleep(0.5)  # for the worker's last lines
                    return response.raise_for_status()
            except aiohttp.ClientConnectorError:
                if server.process.returncode is not None:
                    raise
                await asyncio.sleep(0.05)


def _open_session(directory: Path, socket_name: str) -> aiohttp.ClientSession:
    connector = aiohttp.UnixConnector(get_socket_path(directory, socket_name), limit=0)
    return aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(_REQUEST_TIMEOUT_SECONDS))


async def _cancel_task(task: asyncio.Task) -> None:
    task.cancel()
    await asyncio.wait([task])
