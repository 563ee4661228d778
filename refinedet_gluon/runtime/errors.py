"""The exceptions that the commands report in one line, and the parts that their messages are made of."""

import difflib
import os
import re
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

uses_flags = ContextVar("uses_flags", default=False)  # true while a command runs


class InputError(ValueError):
    """A file, flag or argument is invalid. The message names it and the fix."""


class InstallError(InputError, ImportError):
    """A package is missing or broken. The message says what to install."""


class RunError(RuntimeError):
    """A started operation failed. The message says why, and what was saved."""


def suggest_choice(word: str, choices: Iterable[str]) -> str:
    """Returns a hint for a mistyped `word`: the closest of `choices`, or else all of them."""
    options = {choice.lstrip("-"): choice for choice in choices}  # dashes would make all flags similar
    nearest = difflib.get_close_matches(word.lstrip("-"), options, n=1, cutoff=0.7)
    return f"did you mean {options[nearest[0]]}?" if nearest else f"choose from {', '.join(options.values())}"


def escape_text(text: object) -> str:
    """Returns one line in which control characters are visible, so that a name cannot drive a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda match: ascii(match[0])[1:-1], str(text))


def summarize_error(error: BaseException) -> str:
    """Returns one line of another library's error message, for inclusion in this package's."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    # MXNet puts its C++ stack first and the reason last.
    return (lines[-1] if lines[0].startswith("Traceback") else lines[0]).strip()


def format_option(name: str, value: Any = ...) -> str:
    """Returns `batch_size=4` or `--batch-size 4`; without `value`, `batch_size` or `--batch-size`."""
    if uses_flags.get():
        return (
            format_flag(name)
            if value is ... or value is True
            else f"{format_flag(name)} {format_value(value)}"
        )
    return (
        name if value is ... else f"{name}={os.fspath(value) if isinstance(value, os.PathLike) else value!r}"
    )


def format_exit_status(returncode: int) -> str:
    """Describes how a child process ended. A negative `returncode` is a signal's number."""
    return f"signal {-returncode}" if returncode < 0 else f"exit status {returncode}"


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def format_value(value: Any) -> str:
    """Returns the text that an option's parser reads back as `value`."""
    if isinstance(value, (tuple, list, range)) or getattr(value, "ndim", 0) > 0:
        return ",".join(map(format_value, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
