"""Builds an ONNX graph node by node, and tracks the type of each tensor.

MXNet stores indices and masks as float32. Here indices stay int64, because a runtime that converts the graph
to float16 would round those above 2048.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL

type Shape = tuple[int | None, ...]  # None is an axis whose size depends on the batch size
type Operand = Value | float


class AffineIndex(NamedTuple):
    """The exact value of a float tensor, `index * scale + offset`, which `floor` can evaluate in int64."""

    base: Value
    scale: Fraction
    offset: Fraction


@dataclass(frozen=True)
class Value:
    """A tensor of the ONNX graph."""

    name: str
    dtype: int
    shape: Shape = ()  # known for the inputs of an MXNet operator
    affine: AffineIndex | None = None


class OnnxBuilder:
    def __init__(self) -> None:
        self.output_shapes: Sequence[Shape] = ()  # of the MXNet operator that is being translated
        self._nodes: list[NodeProto] = []
        self._initializers: list[TensorProto] = []
        self._counter = itertools.count()

    def add_constant(self, values: Any, dtype: int = INT64, name: str | None = None) -> Value:
        array = np.asarray(values, helper.tensor_dtype_to_np_dtype(dtype))
        name = name or f"constant_{next(self._counter)}"
        self._initializers.append(numpy_helper.from_array(array, name))
        return Value(name, dtype, array.shape)

    def add_node(
        self, operator: str, inputs: Sequence[Value | None], dtypes: Sequence[int], **attributes: Any
    ) -> list[Value]:
        """Adds a node with one output for each of `dtypes`. An input of None is an omitted optional one."""
        name = f"{operator}_{next(self._counter)}"
        outputs = [Value(f"{name}_{index}", dtype) for index, dtype in enumerate(dtypes)]
        input_names = [value.name if value else "" for value in inputs]
        output_names = [value.name for value in outputs]
        self._nodes.append(helper.make_node(operator, input_names, output_names, name, **attributes))
        return outputs

    def cast(self, operand: Operand, dtype: int) -> Value:
        if not isinstance(operand, Value):
            return self.add_constant(operand, dtype)
        return operand if operand.dtype == dtype else self.add_node("Cast", [operand], [dtype], to=dtype)[0]

    def promote(self, *operands: Operand) -> list[Value]:
        """Casts to int64 if `operands` are indices, with or without masks and integers; else to float32."""
        dtypes = {operand.dtype for operand in operands if isinstance(operand, Value)}
        scalars = (operand for operand in operands if not isinstance(operand, Value))
        is_index = dtypes - {BOOL} == {INT64} and all(float(scalar).is_integer() for scalar in scalars)
        return [self.cast(operand, INT64 if is_index else FLOAT) for operand in operands]

    def apply_float(self, operator: str, *operands: Operand, **attributes: Any) -> Value:
        """Applies an operator whose inputs and output are float32."""
        inputs = [self.cast(operand, FLOAT) for operand in operands]
        return self.add_node(operator, inputs, [FLOAT], **attributes)[0]

    def apply_exact(self, operator: str, *operands: Operand, **attributes: Any) -> Value:
        """Applies an operator that maps integers to integers, so that indices stay int64."""
        inputs = self.promote(*operands)
        return self.add_node(operator, inputs, [inputs[0].dtype], **attributes)[0]

    def apply_indexed(
        self, operator: str, x: Operand, *arguments: Value | Sequence[int], **attributes: Any
    ) -> Value:
        """Applies an operator to `x` whose other inputs are int64: indices, axes or a shape."""
        (data,) = self.promote(x)
        inputs = [
            self.cast(argument, INT64) if isinstance(argument, Value) else self.add_constant(argument)
            for argument in arguments
        ]
        return self.add_node(operator, [data, *inputs], [data.dtype], **attributes)[0]

    def compare(self, operator: str, left: Operand, right: Operand) -> Value:
        return self.add_node(operator, self.promote(left, right), [BOOL])[0]

    def apply_logical(self, operator: str, *operands: Value) -> Value:
        return self.add_node(operator, [self.cast(operand, BOOL) for operand in operands], [BOOL])[0]

    def select(self, condition: Value, if_true: Operand, if_false: Operand) -> Value:
        branches = self.promote(if_true, if_false)
        return self.add_node("Where", [self.cast(condition, BOOL), *branches], [branches[0].dtype])[0]

    def reshape(self, x: Value, shape: Shape | None = None) -> Value:
        """Reshapes to `shape`, by default that of the MXNet operator's output."""
        shape = self.output_shapes[0] if shape is None else shape
        if shape.count(None) > 1:
            raise NotImplementedError("several axes that depend on the batch size")
        return self.apply_indexed("Reshape", x, [size or -1 for size in shape])

    def get_axis_size(self, x: Value, axis: int) -> Value:
        """The size of `axis` as a tensor of shape (1,)."""
        if size := x.shape[axis]:
            return self.add_constant([size])
        return self.apply_indexed("Gather", self.add_node("Shape", [x], [INT64])[0], [axis % len(x.shape)])

    def build_graph(self, name: str, data: Value, outputs: Mapping[str, Value]) -> Any:
        """Returns a `GraphProto` with float32 `outputs`, and without the nodes that they do not need."""
        for output_name, value in outputs.items():
            self._nodes.append(helper.make_node("Identity", [self.cast(value, FLOAT).name], [output_name]))
        used_names, nodes = set(outputs), []
        for node in reversed(self._nodes):
            if used_names.intersection(node.output):
                used_names.update(node.input)
                nodes.append(node)

        def declare_tensor(name: str, value: Value) -> Any:
            return helper.make_tensor_value_info(name, FLOAT, [size or "batch" for size in value.shape])

        return helper.make_graph(
            nodes[::-1],
            name,
            [declare_tensor(data.name, data)],
            list(itertools.starmap(declare_tensor, outputs.items())),
            [tensor for tensor in self._initializers if tensor.name in used_names],
        )
