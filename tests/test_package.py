"""The package as a whole: its layers, its imports and its wheel."""

import ast
import graphlib
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from import_graph import MODULE_PATHS, find_imported_modules, find_imported_names
from support import ROOT, assert_same_detections, run_python, write_file

import refinedet_gluon
from refinedet_gluon.cli.flags import Parser
from refinedet_gluon.cli.parsers import COMMANDS

# A layer imports only from itself and the layers before it.
LAYERS = [
    *("runtime", "config", "boxes", "symbols", "models", "graph", "backends", "weights", "data"),
    *("inference", "evaluation", "training", "deploy", "cli"),
]


def is_within(module, package):
    return f"{module}.".startswith(f"{package}.")


def test_import_parser_finds_every_kind_of_import():
    source = (
        "import a.b, c\ndef f():\n from d import e\n importlib.import_module('g')\n import_module(f'h.{i}')"
    )
    assert set(find_imported_names(source)) == {"a.b", "c", "d.e", "g", "h.*"}


def test_modules_import_only_their_own_and_earlier_layers():
    layers = {module: module.partition(".")[0] for module in MODULE_PATHS}
    assert set(layers.values()) == {"", "__main__", *LAYERS}
    # The top-level package re-exports the library, so only the commands may import it.
    order = [*LAYERS[:-1], "", "cli", "__main__"]
    violations = [
        (module, imported)
        for module in MODULE_PATHS
        for imported in find_imported_modules(module)
        if order.index(layers[imported]) > order.index(layers[module])
    ]
    assert violations == []


def test_there_are_no_import_cycles():
    graphlib.TopologicalSorter({module: find_imported_modules(module) for module in MODULE_PATHS}).prepare()


@pytest.mark.parametrize(
    ("importer", "forbidden"),
    [
        ("training", "backends.mxnet"),
        ("training", "backends.torch"),
        ("backends.torch", "backends.mxnet"),
        ("backends.mxnet", "backends.torch"),
    ],
)
def test_backends_are_imported_only_through_their_interface(importer, forbidden):
    modules = [module for module in MODULE_PATHS if is_within(module, importer)]
    assert modules and forbidden in MODULE_PATHS
    imports = [(module, imported) for module in modules for imported in find_imported_modules(module)]
    assert [pair for pair in imports if is_within(pair[1], forbidden)] == []


def test_only_the_torch_backend_imports_torch():
    packages = {
        module.rpartition(".")[0]
        for module, path in MODULE_PATHS.items()
        if any(is_within(name, "torch") for name in find_imported_names(path.read_text(encoding="utf-8")))
    }
    assert packages == {"backends.torch"}


def find_literal_flags(source, flags):
    """Returns those of `flags` that are in a string, except in docstrings, help texts and quoted commands."""
    tree, exempt_nodes = ast.parse(source), set()
    for node in ast.walk(tree):
        match node:
            case (
                ast.Expr(value=ast.Constant() as text)
                | ast.Call(func=ast.Name(id="define_option"), args=[_, _, text])
            ):
                exempt_nodes.update(ast.walk(text))
    return [
        flag
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in exempt_nodes
        for flag in re.findall(r"--[a-z][a-z-]*", re.sub(r"`(refinedet|python) [^`]*`?", "", node.value))
        if flag in flags
    ]


def test_library_messages_name_options_through_format_option():
    flags = set()
    for command in COMMANDS.values():
        command.add_flags(parser := Parser(prog=None, description=""))
        flags.update(re.findall(r"--[a-z][a-z-]*", parser.format_help()))
    example = 'define_option(1, int, "see --lr"); fail(f"{x}: use --out, or `refinedet check --data D`")'
    assert find_literal_flags(example, flags) == ["--out"]
    violations = {
        module: literal_flags
        for module, path in MODULE_PATHS.items()
        if not is_within(module, "cli")
        if (literal_flags := find_literal_flags(path.read_text(encoding="utf-8"), flags))
    }
    assert violations == {}


def test_public_names_resolve_and_are_visible_to_type_checkers():
    imported_names = {name.rpartition(".")[2] for name in find_imported_names(MODULE_PATHS[""].read_text())}
    for name in refinedet_gluon.__all__:
        assert getattr(refinedet_gluon, name).__name__ == name and name in imported_names
    assert not hasattr(refinedet_gluon, "missing")


def test_assert_same_detections_fails_on_empty_lists():
    with pytest.raises(AssertionError):
        assert_same_detections([], [])


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("cli.main", "numpy"),
        ("data.loader cli.check_data cli.evaluate evaluation.plots", "mxnet"),
        ("cli.demo", "matplotlib"),
    ],
)
def test_module_does_not_import_slow_package(modules, absent):
    imports = "; ".join(f"import refinedet_gluon.{module}" for module in modules.split())
    assert run_python(f"import sys; {imports}; print({absent!r} in sys.modules)").stdout == "False\n"


@pytest.mark.parametrize(
    ("setup", "expected_text"),
    [
        ("sys.modules['mxnet'] = None", "mxnet is not installed"),
        ("sys.path.insert(0, 'both')", "overwrite each other"),
    ],
)
def test_missing_or_duplicate_mxnet_is_a_one_line_error(setup, expected_text):
    for name in ("mxnet/__init__.py", "mxnet-1.9.1.dist-info/RECORD", "mxnet_cu112-1.9.1.dist-info/RECORD"):
        write_file(f"both/{name}", "")
    process = run_python(f"import sys; {setup}; from refinedet_gluon.cli.main import main; main('demo')")
    assert process.returncode == 2 and len(process.stderr.splitlines()) == 1
    assert expected_text in process.stderr and "pip install --no-deps mxnet==1.9.1" in process.stderr


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["train", "--data", "."], 2),
        (["eval", "--data", "{data}"], 2),
        (["export", "--out", "m"], 2),
        (["import", "a.caffemodel", "--out", "m.params"], 2),
        (["demo", "--plugin", "plugin.py"], 2),
        (["doctor"], 1),
    ],
)
def test_each_command_names_the_install_line_without_mxnet(shapes, arguments, status):
    write_file("plugin.py", "import mxnet")
    arguments = [argument.format(data=shapes) for argument in arguments]
    process = run_python(
        f"import sys; sys.modules['mxnet'] = None; from refinedet_gluon.cli.main import run; sys.exit(run({arguments}))"
    )
    assert process.returncode == status and len(process.stderr.splitlines()) <= 1
    assert "pip install --no-deps mxnet==1.9.1" in process.stdout + process.stderr


def test_importing_mxnet_leaves_numpy_and_the_warning_filters_unchanged():
    process = run_python("""
import warnings, numpy
names, filters, error_state = dict(vars(numpy)), list(warnings.filters), numpy.geterr()
from refinedet_gluon.runtime.framework import mx
added = {name for name in vars(numpy).keys() - names if not isinstance(getattr(numpy, name), type(numpy))}
assert not added, added  # submodules load on first use
assert all(vars(numpy)[name] is value for name, value in names.items())
assert not hasattr(numpy, "PZERO") and numpy.bool is numpy.bool_
assert (warnings.filters, numpy.geterr()) == (filters, error_state)
""")
    assert (process.returncode, process.stderr) == (0, "")


def test_a_plugin_can_import_mxnet_first(script):
    write_file("plugin.py", "import mxnet\nprint('plugin', mxnet.__version__)")
    assert "plugin 1.9.1" in script("demo.py", "--plugin", "plugin.py", "--no-pictures").assert_success()


def test_a_warning_from_the_package_fails_a_child_process():
    process = run_python(
        "import numpy; from refinedet_gluon.boxes.overlap import compute_area; compute_area(numpy.float32([0, 0, 1e30, 1e30]))"
    )
    assert process.returncode == 1 and "RuntimeWarning: overflow" in process.stderr


@pytest.mark.parametrize(("environment", "spin_count"), [({}, 1000), ({"OMP_WAIT_POLICY": "passive"}, 0)])
def test_openmp_spin_count_is_set_unless_the_user_sets_a_wait_policy(monkeypatch, environment, spin_count):
    for name in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT"):
        monkeypatch.delenv(name, raising=False)
    report = run_python(
        "import refinedet_gluon.runtime.framework", OMP_DISPLAY_ENV="verbose", **environment
    ).stderr
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", report)) == {str(spin_count)}


def test_the_wheel_runs_outside_the_checkout_beside_torch_and_a_users_symbols():
    shutil.copytree(
        ROOT,
        "source",
        symlinks=True,
        ignore=shutil.ignore_patterns(".*", "build", "runs", "*venv*", "*.egg-info"),
    )
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "wheel",
            "-q",
            "--no-deps",
            "--no-index",
            "--no-build-isolation",
            "./source",
        ],
        check=True,
    )
    with zipfile.ZipFile(next(Path().glob("*.whl"))) as wheel:
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {"refinedet_gluon"}
        wheel.extractall("site")
    write_file("symbols/__init__.py", "raise RuntimeError('the user has a package of this name')")
    write_file("site/torch/__init__.py", "__version__ = '2.13.0'")  # GluonCV refuses to import beside this
    code = "import refinedet_gluon as r; print(r.__file__); from refinedet_gluon.cli.main import main; main('demo')"
    process = run_python(code, PYTHONPATH=str(Path("site").resolve()))
    assert "site/refinedet_gluon" in process.stdout and "1 person" in process.stdout, process.stderr


def test_checkout_without_dependencies_prints_the_install_line():
    result = subprocess.run([sys.executable, "-S", ROOT / "demo.py"], capture_output=True, text=True)
    assert result.returncode == 2 and len(result.stderr.splitlines()) == 1
    assert "pip install . && pip install --no-deps mxnet==1.9.1" in result.stderr
