"""A whole detector as `PREFIX-symbol.json` and `PREFIX-0000.params`, which plain MXNet loads."""

from __future__ import annotations

import json
import os

from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.config.spec_schema import decode_spec, encode_spec
from refinedet_gluon.graph.graph import Graph, symbol_from_dict, symbol_to_dict
from refinedet_gluon.runtime.errors import InputError
from refinedet_gluon.runtime.files import PathLike, read_json, write_text
from refinedet_gluon.runtime.framework import disable_numpy_semantics, mx
from refinedet_gluon.weights.params_file import (
    FORMAT_VERSION,
    HEADER_KEY,
    check_version,
    load_ndarrays,
    save_ndarrays,
)

SUFFIXES = ("-symbol.json", "-0000.params")


def find_export_prefix(path: PathLike) -> str | None:
    """Returns the export's prefix, if `path` is that prefix or one of its two files."""
    path = os.fspath(path)
    if path.endswith(SUFFIXES[0]):
        return path.removesuffix(SUFFIXES[0])
    prefix = path.removesuffix(SUFFIXES[1])
    return (
        prefix
        if os.path.isfile(prefix + SUFFIXES[0]) and (prefix != path or not os.path.exists(path))
        else None
    )


def is_export(path: PathLike | None) -> bool:
    return path is not None and bool(
        find_export_prefix(path) or os.fspath(path).lower().endswith((".onnx", ".mar"))
    )


def format_export_header(spec: ModelSpec, precision: str) -> str:
    """Returns the JSON header that an export embeds."""
    return json.dumps({"version": FORMAT_VERSION, "spec": encode_spec(spec), "precision": precision})


def parse_export_header(path: PathLike, text: str | None) -> tuple[ModelSpec, str]:
    if text is None:
        raise InputError(f"{path}: not written by `refinedet export`; export the model with that command")
    header = json.loads(text)
    check_version(path, header["version"])
    return decode_spec(path, header), header["precision"]


def write_exported(prefix: str, graph: Graph, spec: ModelSpec, precision: str) -> None:
    # The header is an attribute of the input variable, because loaders reject an unknown parameter.
    graph_dict = symbol_to_dict(graph.symbol)
    input_node = next(node for node in graph_dict["nodes"] if node["name"] == "data")
    input_node.setdefault("attrs", {})[HEADER_KEY] = format_export_header(spec, precision)
    write_text(prefix + SUFFIXES[0], symbol_from_dict(graph_dict).tojson(remove_amp_cast=False))
    auxiliary_names = set(graph.symbol.list_auxiliary_states())
    arrays = graph.prune_arrays().arrays
    save_ndarrays(
        prefix + SUFFIXES[1], {f"{'aux' if n in auxiliary_names else 'arg'}:{n}": arrays[n] for n in arrays}
    )


@disable_numpy_semantics()
def read_exported(prefix: str) -> tuple[Graph, ModelSpec, str]:
    """Returns the graph, the model's spec and the precision."""
    symbol_path, params_path = (prefix + suffix for suffix in SUFFIXES)
    try:
        symbol = mx.sym.load_json(json.dumps(read_json(symbol_path)))
    except mx.MXNetError:
        raise InputError(
            f"{symbol_path}: not a symbol that this MXNet can load; export the model again"
        ) from None
    spec, precision = parse_export_header(symbol_path, symbol.attr_dict().get("data", {}).get(HEADER_KEY))
    arrays = {name.partition(":")[2]: array for name, array in load_ndarrays(params_path).items()}
    if set(symbol.list_inputs()) != {"data", *arrays}:
        raise InputError(
            f"{params_path}: these weights belong to another symbol; copy both files of one export"
        )
    return Graph(symbol, arrays), spec, precision
