"""Reading and replacing the options of nested settings by their flat names."""

from collections.abc import Collection
from dataclasses import is_dataclass
from typing import Any


def flatten_settings(settings: Any) -> dict[str, Any]:
    """Returns the value of each option by its flat name."""
    options: dict[str, Any] = {}
    for name, value in vars(settings).items():
        options.update(flatten_settings(value) if is_dataclass(value) else {name: value})
    return options


def replace_options[T](settings: T, **options: Any) -> T:
    """As `dataclasses.replace`, but finds each option in whichever group holds it."""
    return type(settings)(
        **{
            name: replace_options(value, **options) if is_dataclass(value) else options.get(name, value)
            for name, value in vars(settings).items()
        }
    )


def fill_options[T](settings: T, given_names: Collection[str], **options: Any) -> T:
    """As `replace_options`, but skips the options in `given_names` and those whose new value is None."""
    return replace_options(
        settings,
        **{name: value for name, value in options.items() if name not in given_names and value is not None},
    )
