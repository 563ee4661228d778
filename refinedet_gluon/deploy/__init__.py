"""Exporting models as an MXNet symbol, a model server archive or ONNX."""
