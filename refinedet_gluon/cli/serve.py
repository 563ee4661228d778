"""`refinedet serve`"""

import asyncio
import os
import re
import shutil
import signal
import sys
import tempfile
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from refinedet_gluon.cli.output import print_lines, wrap_output_errors
from refinedet_gluon.deploy.server.plan import MODEL_NAME, ServerPlan
from refinedet_gluon.runtime.cpu import has_bfloat16
from refinedet_gluon.runtime.errors import InputError, InstallError, RunError, format_flag, format_value
from refinedet_gluon.runtime.packages import find_package_directory

# The other flags are those of `refinedet export`.
_SERVER_FLAGS = ("host", "port", "gpus", "workers", "batch_size")
# The path goes into the server's settings, and that of a Unix socket has a limit of 107 bytes.
_USABLE_TEMPORARY_PATH = re.compile(r"[A-Za-z0-9_./-]{1,60}")


def run(args: Namespace) -> None:
    for name in ("mms", "model_archiver", "aiohttp"):
        find_package_directory(name, 'in the checkout, run pip install ".[serve]"')
    java_home = os.environ.get("JAVA_HOME")
    if not shutil.which(f"{java_home}/bin/java" if java_home else "java"):
        raise InstallError("the model server needs Java; install default-jre-headless, or correct JAVA_HOME")
    # aiohttp is optional.
    from refinedet_gluon.deploy.server.serve import bind_socket, run_until_signal, serve_archive

    plan = ServerPlan.choose(_parse_gpu_ids(args), args.workers, args.batch_size)
    parent = tempfile.gettempdir()
    if not _USABLE_TEMPORARY_PATH.fullmatch(parent):
        parent = "/tmp"
    with (
        bind_socket(args.host, args.port) as listener,
        tempfile.TemporaryDirectory(prefix="refinedet-", dir=parent) as directory,
    ):

        def report_ready() -> None:
            host = f"[{args.host}]" if ":" in args.host else args.host
            print_lines(plan, f"serving http://{host}:{listener.getsockname()[1]}/predictions/{MODEL_NAME}")
            with wrap_output_errors():
                sys.stdout.flush()

        run_until_signal(
            serve_archive(
                Path(directory), plan, listener, lambda: _export_archive(args, plan, directory), report_ready
            )
        )


def _parse_gpu_ids(args: Namespace) -> tuple[int, ...]:
    """Raises `InputError` unless MXNet can use them."""
    if not args.gpus:
        return ()
    from refinedet_gluon.backends.devices import is_gpu  # MXNet is slow to import
    from refinedet_gluon.backends.selection import create_backend
    from refinedet_gluon.config.train_settings import HardwareSettings

    backend = create_backend(HardwareSettings(gpus=args.gpus, precision=args.precision or "auto"))
    if backend.precision == "fp16":
        raise InputError("--precision fp16: an archive runs in fp32 on a GPU; omit it")
    return tuple(device.device_id for device in backend.devices if is_gpu(device))


async def _export_archive(args: Namespace, plan: ServerPlan, directory: str) -> None:
    """Runs `refinedet export` in a child process, so that its memory is returned before serving."""
    options = {name: x for name, x in vars(args).items() if name not in _SERVER_FLAGS and x is not None}
    # To `export`, "auto" means fp32. An existing export keeps its own precision.
    model = args.model or ""
    is_export = model.endswith(("-symbol.json", "-0000.params")) or os.path.isfile(f"{model}-symbol.json")
    if args.precision in (None, "auto") and has_bfloat16() and not (plan.gpu_ids or is_export):
        options["precision"] = "bf16"
    flags = [f"--data={path}" for path in options.pop("data", [])]
    for name, value in options.items():
        if isinstance(value, bool):
            flags += [format_flag(name if value else f"no_{name}")] * (value or name == "per_class")
        else:
            flags.append(f"{format_flag(name)}={format_value(value)}")
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "refinedet_gluon", "export", f"--out={directory}/{MODEL_NAME}.mar", *flags),
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,
    )
    try:
        _, output = await process.communicate()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
    if process.returncode:
        message = output.decode(errors="replace").strip().rpartition("\n")[2].removeprefix("error: ")
        raise (InputError if process.returncode == 2 else RunError)(message or "the export was killed")
