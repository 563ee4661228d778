"""Reading YAML with every scalar as a string, so that a class "no" and a rate of 1e-3 parse correctly."""

from typing import Any

import yaml

from refinedet_gluon.runtime.errors import InputError
from refinedet_gluon.runtime.files import PathLike, read_text

_MAX_DEPTH = 20
_MAX_ALIASED_CHARACTERS = 100_000  # in total, once every alias is expanded


class _TextLoader(yaml.BaseLoader):
    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self._depth = self._aliased_size = 0
        self._sizes: dict[yaml.Node, int] = {}  # in characters, with aliases expanded

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, start_size = self.peek_event(), self._aliased_size  # type: ignore[no-untyped-call]
        if self._depth > _MAX_DEPTH:
            problem = f"nested over {_MAX_DEPTH} levels deep"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(event, yaml.AliasEvent):
            self._aliased_size += self._sizes.get(node, 0)
        elif event.anchor:
            self._sizes[node] = node.end_mark.index - node.start_mark.index + self._aliased_size - start_size
        if self._aliased_size > _MAX_ALIASED_CHARACTERS:
            problem = f"its aliases expand to over {_MAX_ALIASED_CHARACTERS:,} characters"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if str(key.value) in seen_keys:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen_keys.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(path: PathLike) -> dict[str, Any]:
    """Returns a mapping whose values are strings, or lists or mappings of them."""
    try:
        document = yaml.load(read_text(path), _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{path}: {line}{error.problem}; correct the YAML") from None
    except yaml.YAMLError:
        raise InputError(f"{path}: not YAML text; save it as UTF-8") from None
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected lines of the form `name: value`")
    return document
