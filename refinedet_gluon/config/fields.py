"""Dataclass fields with their own help text and parser, shared by flags, YAML files and keywords."""

import dataclasses
import math
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any, Callable

from refinedet_gluon.runtime.errors import InputError, format_option, format_value, suggest_choice

Parser = Callable[[str], Any]


def define_option(default: Any, parse: Parser, help: str) -> Any:
    """Returns a field. `parse` converts text to a value, or raises a ValueError that says what it expects."""
    return dataclasses.field(default=default, metadata={"parse": parse, "help": help})


def list_options(settings_class: Any) -> dict[str, dataclasses.Field]:
    """Returns the fields of a dataclass by name, with each nested dataclass replaced by its own fields."""
    options: dict[str, dataclasses.Field] = {}
    for field in dataclasses.fields(settings_class):
        options.update({field.name: field} if field.metadata else list_options(field.default))
    return options


def parse_argument(name: str, value: Any, parse: Parser) -> Any:
    """Validates `value` with `parse` and returns the parsed value. Raises `InputError` naming `name`."""
    try:
        if isinstance(value, (list, tuple)) and any("," in str(item) for item in value):
            raise ValueError("an item must not contain a comma; class names that do can be listed in a file")
        return parse(format_value(value))
    except ValueError as error:
        raise InputError(f"{format_option(name, value)}: {error}") from None


def validate_option_names(names: Iterable[str], known_names: Collection[str]) -> None:
    """Raises `InputError`, with a suggestion, if one of `names` is not in `known_names`."""
    for name in set(names).difference(known_names):
        raise InputError(f"unknown option {name}; {suggest_choice(name, known_names)}")


def validate_fields(settings: Any) -> None:
    """Validates each field of a frozen dataclass and stores its parsed value, never a NumPy scalar."""
    for name, field in list_options(settings).items():
        object.__setattr__(
            settings, name, parse_argument(name, getattr(settings, name), field.metadata["parse"])
        )


def make_int_parser(minimum: int, maximum: float = math.inf) -> Parser:
    return _make_bounded_parser(int, "an integer", minimum, maximum)


def make_float_parser(minimum: float, maximum: float = math.inf) -> Parser:
    return _make_bounded_parser(float, "a number", minimum, maximum)


def _make_bounded_parser(convert: Parser, type_name: str, minimum: float, maximum: float) -> Parser:
    bounds = f"of at least {minimum:g}" if maximum == math.inf else f"from {minimum:g} to {maximum:g}"

    def parse(text: str) -> Any:
        with suppress(ValueError):
            if minimum <= (value := convert(text)) <= maximum and value != math.inf:
                return value
        raise ValueError(f"expected {type_name} {bounds}")

    return parse


def make_choice_parser(choices: Sequence[str]) -> Parser:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(suggest_choice(text, choices))
        return text

    return parse


def parse_bool(text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError("expected true or false")
    return text.lower() in ("true", "yes", "on")


def make_list_parser(parse_item: Parser) -> Parser:
    return lambda text: tuple(parse_item(item.strip()) for item in text.split(",") if item.strip())
