"""The model server's processes: Java and its workers, which listen only on sockets in a private directory."""

import asyncio
import os
import signal
import sys
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from refinedet_gluon.deploy.server.plan import MAX_REQUEST_BYTES, ServerPlan
from refinedet_gluon.runtime.errors import escape_text

# Kills the process group when the command ends or stdin closes, as it does if this process is killed.
_SUPERVISOR_SCRIPT = '("$@"; kill -KILL 0) & read _; kill -KILL 0'
_LOG_CONFIG = """\
<Configuration>
  <Appenders><Console name="console"><PatternLayout pattern="%p %m %ex{1}%n"/></Console></Appenders>
  <Loggers>
    <Logger name="io.netty.bootstrap" level="error"/>
    <Root level="warn"><AppenderRef ref="console"/></Root>
  </Loggers>
</Configuration>
"""
_EXIT_TIMEOUT_SECONDS = 5


@dataclass
class ServerProcess:
    directory: Path  # the model store, and the server's temporary directory
    process: asyncio.subprocess.Process
    output_lines: deque[str] = field(default_factory=lambda: deque(maxlen=200))
    is_output_shown: bool = False

    async def read_output(self) -> None:
        """Returns when every process has ended."""
        assert self.process.stdout
        async for line in self.process.stdout:
            self.output_lines.append(text := line.decode(errors="replace").rstrip())
            with suppress(OSError):
                if self.is_output_shown:
                    print(escape_text(text.expandtabs()), file=sys.stderr, flush=True)

    def find_error(self) -> str:
        """Returns the line of the output that best explains a failure."""
        lines = [line.removeprefix("WARN ").strip() for line in self.output_lines]
        python_errors = [line for line in lines if line.partition(":")[0].endswith("Error")]
        return (python_errors or [line for line in lines if "Exception" in line] or lines or ["no output"])[
            -1
        ]


def get_socket_path(directory: Path, name: str) -> str:
    """`name` is "inference" or "management"."""
    return str(directory / name)


@asynccontextmanager
async def run_model_server(directory: Path, plan: ServerPlan) -> AsyncIterator[ServerProcess]:
    """Starts the server with no model. No process of it is left on exit."""
    settings = {
        **{
            f"{name}_address": f"unix:{get_socket_path(directory, name)}"
            for name in ("inference", "management")
        },
        "max_request_size": MAX_REQUEST_BYTES,
        "decode_input_request": "false",
        "job_queue_size": plan.max_open_requests + plan.worker_count * plan.batch_size + 1,
        "number_of_gpu": len(plan.gpu_ids),
        # Java only copies bytes, so its optimising compiler would take more CPU time than it saves.
        "vmargs": "-Xmn32m -XX:+UseSerialGC -XX:TieredStopAtLevel=1",
    }
    (directory / "server.properties").write_text(
        "".join(f"{key}={value}\n" for key, value in settings.items())
    )
    (directory / "log.xml").write_text(_LOG_CONFIG)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MMS_")}
    environment |= {
        "TMPDIR": str(directory),
        "TEMP": str(directory),
        "OMP_NUM_THREADS": str(plan.thread_count),
    }
    if plan.gpu_ids:
        visible_ids = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        ids = (visible_ids[index] if visible_ids != [""] else str(index) for index in plan.gpu_ids)
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(ids)
    process = await asyncio.create_subprocess_exec(
        *(
            "sh",
            "-c",
            _SUPERVISOR_SCRIPT,
            "sh",
            sys.executable,
            "-m",
            "mms.model_server",
            "--start",
            "--foreground",
        ),
        *("--mms-config", "server.properties", "--log-config", "log.xml", "--model-store", str(directory)),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        cwd=directory,
        env=environment,
        start_new_session=True,
        limit=MAX_REQUEST_BYTES,  # of a line of output
    )
    try:
        yield ServerProcess(directory, process)
    finally:
        with suppress(ProcessLookupError, TimeoutError):
            async with asyncio.timeout(_EXIT_TIMEOUT_SECONDS):
                while True:
                    os.killpg(process.pid, signal.SIGKILL)  # raises once the group is empty
                    await asyncio.sleep(0.02)
        await process.communicate()
