"""The commands' standard output."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from refinedet_gluon.runtime.errors import RunError, escape_text


class EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(escape_text, super().format(record).split("\n")))


def print_lines(*lines: object) -> None:
    """Control characters are escaped, since the lines may hold class and file names."""
    with wrap_output_errors():
        print(*map(escape_text, lines), sep="\n")


@contextmanager
def wrap_output_errors() -> Iterator[None]:
    """Converts a failure to write to stdout, other than a closed pipe, to a `RunError`."""
    try:
        yield
    except OSError as error:
        # The buffer is flushed again at exit, which would fail with a second message.
        with open(os.devnull, "wb") as null_device:
            os.dup2(null_device.fileno(), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise
        raise RunError(
            f"standard output: cannot write it ({error.strerror}); redirect it elsewhere"
        ) from None
