"""The real server's decoder, on a batch's reply that the worker sends in two parts."""

import asyncio
import json
import shutil
import tempfile
import zipfile
from pathlib import Path

import pytest
from support import ROOT

from refinedet_gluon.deploy.server import serve
from refinedet_gluon.deploy.server.plan import ServerPlan
from refinedet_gluon.deploy.server.process import run_model_server

# Each request is "OFFSET LENGTH". The reply has that length, and a batch is split at the offset.
HANDLER = """
import socket, time
from refinedet_gluon.deploy.replies import encode_replies

def handle(requests, context):
    if requests:
        rows = sorted(list(map(int, request["body"].split())) for request in requests)
        def send(connection, data):
            connection.sendall(data[: rows[0][0]])
            time.sleep(0.01)
            connection.sendall(data[rows[0][0] :])
        socket.socket.send = send
        lengths = [int(request["body"].split()[1]) for request in requests]
        return encode_replies([(400 if n % 2 else 200, [len(requests), "x" * n]) for n in lengths], context)
"""


async def find_fatal_offsets(directory, offsets):
    plan, fatal_offsets = ServerPlan(1, 1, 3), []

    async def post(offset, length):
        async with session.post(
            "http://server/predictions/detector", data=b"%d %d" % (offset, length)
        ) as response:
            return response.status < 500 and await response.json() == [3, "x" * length]

    async with (
        run_model_server(directory, plan) as server,
        serve._open_session(directory, "inference") as session,
    ):
        await serve._register_model(server, plan)
        for offset in offsets:
            if not all(await asyncio.gather(*(post(offset, length) for length in (0, 7, 30)))):
                fatal_offsets.append(offset)
    return fatal_offsets


@pytest.mark.skipif(not shutil.which("java"), reason="the model server needs Java")
def test_reply_survives_a_split_at_every_offset_where_a_read_can_end(monkeypatch):
    """Reads end at multiples of 16. A status code is at 6 to 9 past one, and a split there is fatal."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr(serve, "_MAX_BATCH_DELAY_MILLISECONDS", 10_000)
    offsets = [offset for offset in range(1, 380) if not 6 <= offset % 16 <= 9]
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:  # a socket's path must be short
        with zipfile.ZipFile(Path(directory, "detector.mar"), "w") as archive:
            manifest = {"runtime": "python", "model": {"modelName": "detector", "handler": "split:handle"}}
            archive.writestr("MAR-INF/MANIFEST.json", json.dumps(manifest))
            archive.writestr("split.py", HANDLER)
        assert asyncio.run(find_fatal_offsets(Path(directory), [*offsets, 87])) == [87]
