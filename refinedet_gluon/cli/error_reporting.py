"""Reporting an exception on stderr, and converting it to an exit status."""

import os
import sys
import traceback
from typing import NoReturn

from refinedet_gluon.runtime.errors import InputError, RunError, escape_text


def report_error(error: BaseException) -> int:
    """Prints the error, in one line if it is an `InputError` or a `RunError`, and returns the exit status."""
    if isinstance(error, (InputError, RunError)):
        print("error:", escape_text(error), file=sys.stderr)
    elif isinstance(error, KeyboardInterrupt):
        print("interrupted", file=sys.stderr)
    elif not isinstance(error, BrokenPipeError):  # a reader such as `head` has closed the pipe
        traceback.print_exception(error)
    return 2 if isinstance(error, InputError) else 1


def exit_immediately(error: BaseException) -> NoReturn:
    """Skips the exit handlers, in which one process of a process group would wait for the others."""
    status = report_error(error)
    sys.stdout.flush()
    os._exit(status)
