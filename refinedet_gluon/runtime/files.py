"""Reading files with error messages that name them, and writing files atomically."""

import errno
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Union

from refinedet_gluon.runtime.errors import InputError, RunError

PathLike = Union[str, os.PathLike]
TEMPORARY_PREFIX = ".partial-"


def read_bytes(path: PathLike) -> bytes:
    with wrap_read_errors(path), open(path, "rb") as file:
        return file.read()


def read_start(path: PathLike) -> bytes:
    """Returns enough of a file to recognise its format, or nothing if it is unreadable."""
    with suppress(OSError), open(path, "rb") as file:
        return file.read(4096)
    return b""


def read_text(path: PathLike) -> str:
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := read_bytes(path).decode("utf-8-sig")):  # ASCII in UTF-16 is valid UTF-8 too
            return text
    raise InputError(f"{path}: not UTF-8 text; save it as UTF-8")


def read_lines(path: PathLike) -> list[str]:
    """Returns the file's non-blank lines, stripped."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error}); repair it or export it again") from None


@contextmanager
def wrap_read_errors(path: PathLike) -> Iterator[None]:
    """Converts an `OSError` to an `InputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}); check the path") from None


@contextmanager
def wrap_write_errors(path: PathLike) -> Iterator[None]:
    """Converts an `OSError` to a `RunError` for a full or failing disk, and otherwise to an `InputError`."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO):
            raise RunError(f"{path}: cannot write it ({error.strerror}); free some disk space") from None
        raise InputError(f"{path}: cannot write it ({error.strerror}); choose another path") from None


def prepare_output_path(path: PathLike) -> None:
    """Creates the parent directory of the file `path`. Call it before slow work, to fail early."""
    path = Path(path)
    with wrap_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            raise InputError(f"{path}: this is a directory; give a file name")
        if not os.access(path.parent, os.W_OK):
            raise InputError(f"{path}: its directory is read-only; choose another path")


@contextmanager
def write_atomically(path: PathLike, *, durable: bool = True) -> Iterator[Path]:
    """Yields a temporary path that replaces `path` once the block succeeds.

    With `durable`, the file is synced to disk first, so that it also survives a power failure.
    """
    path = Path(path)
    with wrap_write_errors(path):
        if path.exists() and not (path.is_file() or path.is_dir()):
            yield path  # a device or pipe, such as /dev/stdout, must not be replaced
            return
        prepare_output_path(path)
        path = path.resolve()
        temporary_path = path.with_name(f"{TEMPORARY_PREFIX}{uuid.uuid4().hex[:12]}{path.suffix}")
        try:
            yield temporary_path
            if durable:
                with open(temporary_path, "rb") as file:
                    os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: PathLike, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")
