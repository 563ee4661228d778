"""argparse with one-line errors, and flags generated from the fields of a settings class."""

import argparse
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any, NoReturn

from refinedet_gluon.config.fields import list_options, parse_bool
from refinedet_gluon.runtime.errors import InputError, format_flag, format_value, suggest_choice


class Parser(argparse.ArgumentParser):
    obsolete_flags: Mapping[str, str] = {}  # each with the reason that it is not needed

    def error(self, message: str) -> NoReturn:
        raise InputError(message.removeprefix("argument "))

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        known_flags = self._option_string_actions
        for argument in arguments:
            if argument == "--":
                break
            if argument.startswith("--") and (flag := argument.partition("=")[0]) not in known_flags:
                if flag in self.obsolete_flags:
                    raise InputError(f"{flag} is not needed: {self.obsolete_flags[flag]}; omit it")
                hint = suggest_choice(flag, known_flags)
                raise InputError(f"unknown flag {flag}; {hint if hint.endswith('?') else 'see --help'}")
        return self.parse_intermixed_args(arguments) if "--" not in arguments else self.parse_args(arguments)

    def add(
        self, flag: str, parse: Callable[[str], Any], help: str, *, group: Any = None, **options: Any
    ) -> None:
        """Adds a flag. `parse` converts its text, or raises a ValueError that says what it expects."""

        def convert(text: str) -> Any:
            try:
                return parse(text)
            except ValueError as error:
                raise argparse.ArgumentTypeError(f"{text!r} is invalid; {error}") from None

        (group or self).add_argument(flag, type=convert, help=help, **{"metavar": "X", **options})

    def add_aliases(self, aliases: Mapping[str, str]) -> None:
        """Maps other names to existing flags, without listing them in the help."""
        actions = self._option_string_actions
        actions.update({alias: actions[flag] for alias, flag in aliases.items()})

    def add_settings(
        self,
        settings: type,
        only: Collection[str] = (),
        default_label: str = "default",
        defaults: Mapping[str, Any] | None = None,
        is_grouped: bool = False,
    ) -> None:
        """Adds a flag for each field of `settings`. A flag that is not passed is absent from the result.

        With `is_grouped`, the help has a section for each nested settings class.
        """
        groups: dict[str, Any] = {}
        for name, value in vars(settings()).items() if is_grouped else ():
            if is_dataclass(value):
                groups |= dict.fromkeys(list_options(value), self.add_argument_group(name, value.__doc__))
        for field in (field for name, field in list_options(settings).items() if not only or name in only):
            parse, help = field.metadata["parse"], field.metadata["help"]
            default = (defaults or {}).get(field.name, field.default)
            if default not in (None, "", ()) and "(default:" not in help:
                help += f" ({default_label}: {format_value(default)})"
            if parse is parse_bool:
                groups.get(field.name, self).add_argument(
                    format_flag(field.name),
                    action=argparse.BooleanOptionalAction,
                    default=argparse.SUPPRESS,
                    help=help,
                )
            else:
                options: dict[str, Any] = (
                    {"action": "append", "metavar": "PATH"} if field.name == "data" else {}
                )
                self.add(
                    format_flag(field.name),
                    parse,
                    help,
                    group=groups.get(field.name),
                    default=argparse.SUPPRESS,
                    **options,
                )
