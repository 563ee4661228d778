"""The attributes of an MXNet node, parsed and completed with the defaults in MXNet's operator registry."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from refinedet_gluon.graph.graph import Node
from refinedet_gluon.runtime.framework import mx

# By the first word of an attribute's description. Enumerations and strings stay text.
_PARSERS: dict[str, Callable[[str], Any]] = {
    "Shape": lambda text: tuple(map(int, re.findall(r"-?\d+", text))),
    "boolean": lambda text: text.lower() in ("true", "1"),
    **dict.fromkeys(("int", "long"), int),
    **dict.fromkeys(("float", "double"), float),
}


def read_attributes(node: Node) -> dict[str, Any]:
    """Returns the attributes that `node` sets, without annotations such as `__lr_mult__`."""
    descriptions = _get_descriptions(node["op"])
    texts = {name: text for name, text in node.get("attrs", {}).items() if not name.startswith("__")}
    return {name: _parse_value(text, descriptions.get(name, "")) for name, text in texts.items()}


def get_defaults(operator: str) -> dict[str, Any]:
    """Returns the default of each optional attribute."""
    return {
        name: _parse_value(description.partition("default=")[2].strip("'"), description)
        for name, description in _get_descriptions(operator).items()
        if "default=" in description
    }


@cache
def _get_descriptions(operator: str) -> dict[str, str]:
    """Returns each input's and attribute's description, such as "int, optional, default='1'"."""
    arguments = mx.operator.get_operator_arguments(operator)
    return dict(zip(arguments.names, arguments.types, strict=True))


def _parse_value(text: str, description: str) -> Any:
    return None if text == "None" else _PARSERS.get(re.split(r"\W", description)[0], str)(text)
