"""The package's imports, read from its source."""

import ast
from functools import cache

from environment import ROOT

PACKAGE = "refinedet_gluon"
# Names are relative to the package. Its own __init__.py is "".
MODULE_PATHS = {
    ".".join(path.relative_to(ROOT / PACKAGE).with_suffix("").parts)
    .removesuffix("__init__")
    .rstrip("."): path
    for pattern in ("**/*.py", "symbols/*.py")  # `**` does not follow the symbols link
    for path in (ROOT / PACKAGE).glob(pattern)
}


def find_imported_names(source):
    """Yields the dotted names in all `import`, `from` and `import_module` statements, at any depth.

    `from a import b` yields "a.b". A name that is computed at run time has "*" for each computed part.
    """
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom():
                assert node.level == 0, f"relative import on line {node.lineno}"
                yield from (f"{node.module}.{alias.name}" for alias in node.names)
            case ast.Call(func=ast.Name(id=function) | ast.Attribute(attr=function), args=[argument, *_]) if (
                function in ("import_module", "__import__")
            ):
                parts = argument.values if isinstance(argument, ast.JoinedStr) else [argument]
                yield "".join(part.value if isinstance(part, ast.Constant) else "*" for part in parts)


@cache
def find_imported_modules(module):
    """Returns the package's modules that `module` imports."""
    modules = set()
    for name in find_imported_names(MODULE_PATHS[module].read_text(encoding="utf-8")):
        package, _, name = name.partition(".")
        if package == PACKAGE and "*" in name:
            modules |= {other for other in MODULE_PATHS if other.startswith(name.partition("*")[0])} - {
                module
            }
        elif package == PACKAGE:
            modules.add(name if name in MODULE_PATHS else name.rpartition(".")[0])
    assert modules <= MODULE_PATHS.keys(), f"{module} imports a missing module"
    return modules


def find_transitive_imports(module):
    visited, pending = set(), [module]
    while pending:
        new_modules = find_imported_modules(pending.pop()) - visited
        visited |= new_modules
        pending += new_modules
    return visited
