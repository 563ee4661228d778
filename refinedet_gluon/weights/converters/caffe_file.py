"""Reading a `.caffemodel`, which is a protocol buffer, without Caffe."""

import math
from typing import Any, NamedTuple

import numpy as np

from refinedet_gluon.runtime.errors import InputError
from refinedet_gluon.runtime.files import PathLike, read_bytes

# The fields of caffe.proto that are read, as a FileDescriptorProto. A file has `layers` or `v1_layers`.
# A blob's packed floats are declared as bytes, so that NumPy converts them in one call.
_SCHEMA = """
name: "caffe.proto"
message_type { name: "Net"
  field { name: "v1_layers" number: 2 label: LABEL_REPEATED type_name: "V1Layer" }
  field { name: "layers" number: 100 label: LABEL_REPEATED type_name: "Layer" } }
message_type { name: "V1Layer"
  field { name: "name" number: 4 type: TYPE_BYTES }
  field { name: "blobs" number: 6 label: LABEL_REPEATED type_name: "Blob" } }
message_type { name: "Layer"
  field { name: "name" number: 1 type: TYPE_BYTES }
  field { name: "blobs" number: 7 label: LABEL_REPEATED type_name: "Blob" }
  field { name: "prior_box" number: 203 type_name: "PriorBox" } }
message_type { name: "PriorBox"
  field { name: "min_size" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT }
  field { name: "max_size" number: 2 label: LABEL_REPEATED type: TYPE_FLOAT } }
message_type { name: "Blob"
  field { name: "num" number: 1 type: TYPE_INT32 }
  field { name: "channels" number: 2 type: TYPE_INT32 }
  field { name: "height" number: 3 type: TYPE_INT32 }
  field { name: "width" number: 4 type: TYPE_INT32 }
  field { name: "data" number: 5 label: LABEL_REPEATED type: TYPE_BYTES }
  field { name: "shape" number: 7 type_name: "Shape" } }
message_type { name: "Shape"
  field { name: "dim" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
"""


class CaffeLayer(NamedTuple):
    blobs: list[np.ndarray]
    anchor_sizes: list[float]  # a PriorBox layer's `min_size`, and its `max_size` if it has one


def read_caffemodel(path: PathLike) -> dict[str, CaffeLayer]:
    """Returns the layers by name, in the file's order."""
    from google.protobuf import descriptor_pb2, message, message_factory, text_format  # slow to import

    schema = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
    net, content = message_factory.GetMessages([schema])["Net"](), read_bytes(path)
    try:
        net.ParseFromString(content)
        layers = {layer.name.decode(): _parse_layer(layer) for layer in (*net.layers, *net.v1_layers)}
    except (message.DecodeError, ValueError):
        layers = {}
    if not layers:
        raise InputError(f"{path}: not a Caffe model, or truncated; check the path or copy the file again")
    return layers


def _parse_layer(layer: Any) -> CaffeLayer:
    sizes = [*layer.prior_box.min_size, *layer.prior_box.max_size] if hasattr(layer, "prior_box") else []
    return CaffeLayer([_parse_blob(blob) for blob in layer.blobs], sizes)


def _parse_blob(blob: Any) -> np.ndarray:
    # Without `shape`, even a bias has four axes.
    axes = (blob.num, blob.channels, blob.height, blob.width)
    shape = blob.shape.dim if blob.HasField("shape") else axes[3:] if math.prod(axes[:3]) == 1 else axes
    return np.frombuffer(b"".join(blob.data), "<f4").reshape(tuple(shape))
