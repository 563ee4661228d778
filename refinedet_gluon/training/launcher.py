"""Runs `train` in several processes, and relays rank 0's log, events and result to the caller's."""

import logging
import math
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Pipe, wait
from tempfile import TemporaryDirectory
from typing import Any

from refinedet_gluon.runtime.errors import InputError, RunError, format_exit_status, format_option, uses_flags
from refinedet_gluon.runtime.signals import defer_signals
from refinedet_gluon.training.events import CallbackList, TrainingEvent, TrainingResult
from refinedet_gluon.training.log import logger

_SHUTDOWN_TIMEOUT_SECONDS = 10


def run_in_processes(
    arguments: Mapping[str, Any], environments: Sequence[Mapping[str, str]], callbacks: CallbackList
) -> TrainingResult:
    """Starts one process for each environment. When one fails, the others are killed after a timeout."""
    processes: dict[Any, subprocess.Popen] = {}  # the running ones, by connection
    errors: list[Exception] = []
    connection: Any
    with TemporaryDirectory() as directory, ExitStack() as stack, defer_signals() as is_interrupted:
        common_environment = {
            "PYTHONPATH": os.pathsep.join(sys.path),
            "REFINEDET_RENDEZVOUS": f"file://{directory}/rendezvous",
        }
        for environment in environments:
            connection, child_connection = Pipe()
            with child_connection:
                processes[stack.enter_context(connection)] = process = stack.enter_context(
                    subprocess.Popen(
                        [
                            sys.executable,
                            "-m",
                            "refinedet_gluon.training.worker",
                            str(child_connection.fileno()),
                        ],
                        env={**os.environ, **environment, **common_environment},
                        pass_fds=[child_connection.fileno()],
                    )
                )
            stack.callback(process.kill)
            connection.send((arguments, bool(callbacks.callbacks), uses_flags.get()))
        deadline, is_signalled, main_connection = math.inf, False, next(iter(processes))
        while processes and time.monotonic() < deadline:
            if is_interrupted() and not is_signalled:
                next(iter(processes.values())).terminate()  # its stop request ends all at the same iteration
                is_signalled = True
            for connection in wait(list(processes), timeout=0.1):
                match message := _receive_message(connection, processes[connection]):
                    case logging.LogRecord():
                        logger.handle(message)
                    case TrainingEvent():
                        with suppress(ConnectionError):  # reported by the next read
                            connection.send(callbacks.notify(message))
                    case _:
                        del processes[connection]
                        if isinstance(message, Exception):
                            errors.append(message)
                            deadline = min(deadline, time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS)
                        elif connection is main_connection:
                            result = message
    if errors:  # an invalid input on one rank makes the collectives of the others fail
        raise min(errors, key=lambda error: not isinstance(error, InputError))
    return result


def _receive_message(connection: Any, process: subprocess.Popen) -> Any:
    try:
        return connection.recv()
    except (EOFError, ConnectionError):
        cause = format_exit_status(process.wait())
        return RunError(f"a training process died ({cause}); continue with {format_option('resume', True)}")
