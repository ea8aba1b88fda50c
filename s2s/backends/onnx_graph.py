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
    """A tensor in the graph. Beside it, a Python float stands for a float32, and an int for an int64."""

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
        """A 0 keeps that axis's size."""
        return self.op("Reshape", shape)

    def unsqueeze(self, *axes: int) -> "Symbol":
        return self.op("Unsqueeze", axes)

    def to(self, kind: int) -> "Symbol":
        return self.op("Cast", to=kind)

    def size(self, axis: int) -> "Symbol":
        return self.op("Shape").op("Gather", axis)

    def sum(self, axis: int) -> "Symbol":
        return self.op("ReduceSum", [axis], keepdims=0)

    def any(self, axis: int) -> "Symbol":
        return self.to(INT).sum(axis) > 0

    def split(self, sizes: Sequence[int]) -> list["Symbol"]:
        """Along the last axis."""
        return self.graph.ops("Split", len(sizes), self, sizes, axis=-1)


class Carried(NamedTuple):
    """What a loop hands from one step to the next."""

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
        """An operator with `count` results."""
        results = [self._fresh() for _ in range(count)]
        names = [self._value(operand).name for operand in operands]
        self.scopes[-1].append(helper.make_node(operator, names, [value.name for value in results], **attributes))
        return results

    def op(self, operator: str, *operands: Any, **attributes: Any) -> Symbol:
        return self.ops(operator, 1, *operands, **attributes)[0]

    def where(self, condition: Symbol, chosen: Any, otherwise: Any) -> Symbol:
        return self.op("Where", condition, chosen, otherwise)

    def join(self, parts: Sequence[Symbol]) -> Symbol:
        """Along the last axis."""
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=-1)

    def arange(self, count: Symbol) -> Symbol:
        return self.op("Range", 0, count, 1)

    def full(self, rows: Symbol, row: Any) -> Symbol:
        """That many copies of a row."""
        return self.op("Expand", row, self.op("Concat", rows.unsqueeze(0), [1], axis=0))

    def _body(
        self, step: Callable[..., Sequence[Symbol]], takes: Sequence[tuple[int, int]], gives: Sequence[tuple[int, int]]
    ) -> onnx.GraphProto:
        """A loop's subgraph. Its inputs and outputs are given by their kind and rank."""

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
        """`step` takes one of the `rows` (S, B, n) and a state, and gives the next. The states' first parts result."""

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
        """`step` takes the step's number, from 0, and the carried values. It gives whether to go on, and their next."""

        def body(number: Symbol, _: Symbol, *values: Symbol) -> list[Symbol]:
            goes_on, following = step(number, list(values))
            return [goes_on, *following]

        types = [(BOOL, 0), *((part.kind, part.rank) for part in carried)]
        subgraph = self._body(body, [(INT, 0), *types], types)
        return self.ops("Loop", len(carried), most, True, *(part.start for part in carried), body=subgraph)

    def model(self) -> onnx.ModelProto:
        graph = helper.make_graph(self.scopes[0], "s2s", self.inputs, self.outputs, self.initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
