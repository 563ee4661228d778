"""The `refinedet` command, and the exit status of every command."""

import atexit
import gc
import importlib
import io
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import NoReturn

from refinedet_gluon import __version__
from refinedet_gluon.cli.error_reporting import report_error
from refinedet_gluon.cli.flags import Parser
from refinedet_gluon.cli.output import EscapingFormatter, wrap_output_errors
from refinedet_gluon.cli.parsers import COMMANDS
from refinedet_gluon.runtime.cpu import retain_freed_memory
from refinedet_gluon.runtime.errors import InputError, RunError, suggest_choice, uses_flags
from refinedet_gluon.runtime.packages import INSTALL_MXNET, find_package_directory
from refinedet_gluon.runtime.quick_import import import_mxnet_quickly


def main(command: str | None = None) -> NoReturn:
    """Configures the process, runs `sys.argv` and exits. The top-level scripts pass their `command`."""
    # An unreadable file is reported in one line, so the decoders' own messages are suppressed.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    warnings.filterwarnings("ignore", module="PIL")
    logging.raiseExceptions = False  # training continues after stdout closes, without a traceback per line
    # Freezing skips the slow collection of MXNet's objects at exit, but Triton would report its own as leaks.
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())
    arguments = [command, *sys.argv[1:]] if command else sys.argv[1:]
    if arguments[:1] == ["demo"]:
        retain_freed_memory()
    sys.exit(run(arguments, is_script=bool(command)))


def run(arguments: Sequence[str], *, is_script: bool = False) -> int:
    """Runs a command and restores the global state. Returns 0, 2 for invalid input, or else 1."""
    with ExitStack() as stack:
        _configure_output(stack)
        try:
            command = COMMANDS[name := _parse_command_name(arguments)]
            parser = Parser(prog=None if is_script else f"refinedet {name}", description=command.summary)
            command.add_flags(parser)
            args, module = parser.parse(arguments[1:]), command.module
            if name != "doctor":
                find_package_directory("numpy", f"in the checkout, run pip install . && {INSTALL_MXNET}")
            if name == "train" and os.environ.get("DMLC_ROLE") in ("scheduler", "server"):
                module = "server_role"
            elif name in ("demo", "train") and not args.plugin:
                stack.enter_context(import_mxnet_quickly())
            # Slow imports come last, so that --help and a mistyped flag respond immediately.
            status = importlib.import_module(f"refinedet_gluon.cli.{module}").run(args) or 0
            with wrap_output_errors():
                sys.stdout.flush()
            return status
        except (InputError, RunError, KeyboardInterrupt, BrokenPipeError) as error:
            return report_error(error)


def _configure_output(stack: ExitStack) -> None:
    """Until `stack` closes, the log goes to stdout, any file name can be printed, and messages name flags."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        stack.callback(_set_error_handler, sys.stdout, sys.stdout.errors)
        sys.stdout.reconfigure(errors="backslashreplace")
    logger, handler = logging.getLogger("refinedet_gluon"), logging.StreamHandler(sys.stdout)
    stack.callback(logger.setLevel, logger.level)
    stack.callback(logger.removeHandler, handler)
    logger.setLevel(logging.INFO)
    handler.setFormatter(EscapingFormatter())
    logger.addHandler(handler)
    stack.callback(uses_flags.reset, uses_flags.set(True))


def _set_error_handler(stream: io.TextIOWrapper, errors: str | None) -> None:
    with suppress(OSError):  # reconfiguring flushes, and the pipe may be closed
        stream.reconfigure(errors=errors)


def _parse_command_name(arguments: Sequence[str]) -> str:
    name = arguments[0] if arguments else "--help"
    if name in ("-h", "--help", "--version"):
        summaries = "".join(f"\n  {name:<8}{command.summary}" for name, command in COMMANDS.items())
        print(__version__ if name == "--version" else f"usage: refinedet COMMAND [--help] ...\n{summaries}")
        sys.exit(0)
    if name not in COMMANDS:
        raise InputError(f"unknown command {name}; {suggest_choice(name, COMMANDS)}")
    return name
