"""Temporary changes to the process's global state."""

from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from typing import Any


@contextmanager
def set_defaults_temporarily(target: MutableMapping[str, Any], defaults: Mapping[str, Any]) -> Iterator[None]:
    """Adds the entries of `defaults` whose keys `target` lacks, and deletes them on exit."""
    added = {key: value for key, value in defaults.items() if key not in target}
    target.update(added)
    try:
        yield
    finally:
        for key in added:
            del target[key]
