"""Builds an ONNX graph from Python expressions."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 17, 8
FLOAT, INT, BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL

Shape = Sequence[str | int]


def _binary(operator: str) -> Callable[["Symbol", Any], "Symbol"]:
    return lambda left, right: left.graph.op(operator, left, right)


class Symbol:
    """A tensor in the graph. As its operand, a Python float stands for a float32, and an int for an int64."""

    def __init__(self, graph: "GraphBuilder", name: str) -> None:
        self.graph = graph
        self.name = name

    __add__, __sub__, __mul__, __truediv__ = _binary("Add"), _binary("Sub"), _binary("Mul"), _binary("Div")
    __lt__, __le__, __gt__ = _binary("Less"), _binary("LessOrEqual"), _binary("Greater")
    __and__, __or__, __matmul__ = _binary("And"), _binary("Or"), _binary("MatMul")
    __pow__ = _binary("Pow")
    equals = _binary("Equal")

    def __invert__(self) -> "Symbol":
        return self.op("Not")

    def op(self, operator: str, *others: Any, **attributes: Any) -> "Symbol":
        return self.graph.op(operator, self, *others, **attributes)

    def reshape(self, *shape: int) -> "Symbol":
        """Reshapes the tensor. A 0 in `shape` keeps that axis's size."""
        return self.op("Reshape", shape)

    def unsqueeze(self, *axes: int) -> "Symbol":
        return self.op("Unsqueeze", axes)

    def to(self, kind: int) -> "Symbol":
        return self.op("Cast", to=kind)

    def size(self, axis: int) -> "Symbol":
        return self.op("Shape").op("Gather", axis)

    def take(self, rows: "Symbol") -> "Symbol":
        return self.op("Gather", rows)

    def sum(self, axis: int) -> "Symbol":
        return self.op("ReduceSum", [axis], keepdims=0)

    def any(self, axis: int) -> "Symbol":
        return self.to(INT).sum(axis) > 0

    def split(self, sizes: Sequence[int]) -> list["Symbol"]:
        """Splits the tensor along its last axis."""
        return self.graph.ops("Split", len(sizes), self, sizes, axis=-1)


class Carried(NamedTuple):
    start: Symbol
    kind: int
    rank: int


class GraphBuilder:
    def __init__(self) -> None:
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.scopes: list[list[onnx.NodeProto]] = [[]]  # the main graph's nodes, then those of an open loop
        self._numbers = itertools.count()
        self._literals: dict[str, Symbol] = {}

    def _fresh(self) -> Symbol:
        return Symbol(self, f"v{next(self._numbers)}")

    def input(self, name: str, shape: Shape) -> Symbol:
        if all(name != other.name for other in self.inputs):
            self.inputs.append(helper.make_tensor_value_info(name, INT, shape))
        return Symbol(self, name)

    def output(self, name: str, value: Symbol, kind: int, shape: Shape) -> None:
        self.scopes[0].append(helper.make_node("Identity", [value.name], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, kind, shape))

    def constant(self, array: np.ndarray) -> Symbol:
        value = self._fresh()
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.initializers.append(numpy_helper.from_array(array, value.name))
        return value

    def _value(self, operand: Any) -> Symbol:
        if isinstance(operand, Symbol):
            return operand
        if repr(operand) not in self._literals:
            self._literals[repr(operand)] = self.constant(np.array(operand))
        return self._literals[repr(operand)]

    def ops(self, operator: str, count: int, *operands: Any, **attributes: Any) -> list[Symbol]:
        results = [self._fresh() for _ in range(count)]
        names = [self._value(operand).name for operand in operands]
        self.scopes[-1].append(helper.make_node(operator, names, [value.name for value in results], **attributes))
        return results

    def op(self, operator: str, *operands: Any, **attributes: Any) -> Symbol:
        return self.ops(operator, 1, *operands, **attributes)[0]

    def where(self, condition: Symbol, chosen: Any, otherwise: Any) -> Symbol:
        return self.op("Where", condition, chosen, otherwise)

    def join(self, parts: Sequence[Symbol]) -> Symbol:
        """Concatenates the parts along their last axis."""
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=-1)

    def arange(self, count: Symbol) -> Symbol:
        return self.op("Range", 0, count, 1)

    def full(self, rows: Symbol, row: Any) -> Symbol:
        """Returns a matrix of `rows` copies of `row`."""
        return self.op("Expand", row, self.op("Concat", rows.unsqueeze(0), [1], axis=0))

    def _body(
        self, step: Callable[..., Sequence[Symbol]], takes: Sequence[tuple[int, int]], gives: Sequence[tuple[int, int]]
    ) -> onnx.GraphProto:
        """Builds a loop's subgraph. Each input and output is described by its element type and rank."""

        def declared(values: Sequence[Symbol], types: Sequence[tuple[int, int]]) -> list[onnx.ValueInfoProto]:
            pairs = zip(values, types, strict=True)
            return [helper.make_tensor_value_info(value.name, kind, [None] * rank) for value, (kind, rank) in pairs]

        inputs = [self._fresh() for _ in takes]
        self.scopes.append([])
        outputs = [value.op("Identity") for value in step(*inputs)]  # each needs a name of its own
        name = self._fresh().name
        return helper.make_graph(self.scopes.pop(), name, declared(inputs, takes), declared(outputs, gives))

    def scan(
        self, step: Callable[[Symbol, Sequence[Symbol]], list[Symbol]], rows: Symbol, start: list[Symbol]
    ) -> Symbol:
        """Applies `state = step(row, state)` along `rows` (S, B, n), and returns each new state's first part."""

        def body(*values: Symbol) -> list[Symbol]:
            state = step(values[-1], values[:-1])
            return [*state, state[0]]

        types = [(FLOAT, 2)] * (len(start) + 1)
        return self.ops("Scan", len(types), *start, rows, body=self._body(body, types, types), num_scan_inputs=1)[-1]

    def loop(
        self,
        step: Callable[[Symbol, list[Symbol]], tuple[Symbol, list[Symbol]]],
        most: Symbol,
        carried: Sequence[Carried],
    ) -> list[Symbol]:
        """Adds a loop. `step` maps the step number (from 0) and carried values to whether to go on, and new values."""

        def body(number: Symbol, _: Symbol, *values: Symbol) -> list[Symbol]:
            keep_going, next_values = step(number, list(values))
            return [keep_going, *next_values]

        types = [(BOOL, 0), *((part.kind, part.rank) for part in carried)]
        subgraph = self._body(body, [(INT, 0), *types], types)
        return self.ops("Loop", len(carried), most, True, *(part.start for part in carried), body=subgraph)

    def model(self) -> onnx.ModelProto:
        graph = helper.make_graph(self.scopes[0], "s2s", self.inputs, self.outputs, self.initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
