"""Validating the keyword arguments of the Python API as the commands validate their flags."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import signature
from pathlib import Path
from typing import Any

from refinedet_gluon.config.fields import Parser, parse_argument, validate_option_names
from refinedet_gluon.runtime.errors import InputError, format_option
from refinedet_gluon.runtime.files import PathLike

type DataPaths = PathLike | Sequence[PathLike]


def validate_keyword_names(function: Callable, keywords: Iterable[str], option_names: Iterable[str]) -> None:
    """Raises `InputError` unless all of `function`'s `**keywords` are among `option_names`."""
    *named_parameters, _ = signature(function).parameters  # the last one is `**keywords` itself
    validate_option_names(keywords, dict.fromkeys([*named_parameters, *option_names]))


def parse_keywords(
    function: Callable, keywords: Mapping[str, Any], parsers: Mapping[str, Parser]
) -> dict[str, Any]:
    """Parses the `**keywords` that `function` was called with. A value of None leaves its option unset."""
    validate_keyword_names(function, keywords, parsers)
    return {
        name: parse_argument(name, value, parsers[name])
        for name, value in keywords.items()
        if value is not None
    }


def parse_path(name: str, value: object) -> Path | None:
    if not isinstance(value, str | os.PathLike | None):
        raise InputError(f"{format_option(name, value)}: expected a path")
    return None if value is None else Path(value)


def parse_data_paths(value: object) -> str | tuple[str, ...]:
    """Returns one path, or a tuple of several different ones."""
    values: Sequence[Any] = value if isinstance(value, list | tuple) and value else [value]
    if not all(isinstance(item, str | os.PathLike) and os.fspath(item) for item in values):
        raise InputError(f"{format_option('data', value)}: expected a path, or a list of paths")
    paths = tuple(dict.fromkeys(os.path.expanduser(item) for item in values))
    return paths if len(paths) > 1 else paths[0]


def list_data_paths(data: str | Sequence[str] | None) -> list[str]:
    return [data] if isinstance(data, str) else list(data or ())
