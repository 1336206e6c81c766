"""States FullyConnected and MatMul as convolutions with one tap."""

import math
from typing import Any, NamedTuple

import opreg
from opreg import Op, Problem, Rewrite, TensorSpec
from opreg._operators.products.inference import turned
from opreg.extend import Array, Dispatched, Reshaped, device_of
from opreg.sizes import largest

ONE_TAP: dict[str, Any] = {"kernel": 1, "layout": "channels_last"}
Shape = tuple[int, ...]


def shapes_in_convolution(problem: Problem) -> dict[str, Shape]:
    """Return the new shape of each input of a FullyConnected. The output has the residual's."""
    hidden, features = problem.inputs["weight"].shape
    rows = math.prod(problem.output.shape[:-1])
    image = (1, rows) if rows else (0, 1)  # a batch may be empty, but an image may not
    return {
        "data": (*image, features),
        "weight": (hidden, 1, features),
        "bias": (hidden,),
        "residual": (*image, hidden),
    }


def _restate_layer(problem: Problem) -> Problem:
    """The rows are the pixels of a channels-last image, so no array is copied."""
    shapes = shapes_in_convolution(problem)
    inputs = {name: TensorSpec(shapes[name], spec.dtype) for name, spec in problem.inputs.items()}
    return opreg.restate(problem, operator="Convolution", inputs=inputs, params=ONE_TAP)


LAYER_AS_CONVOLUTION = Rewrite(
    "state as a convolution", _restate_layer, Reshaped, lossless=True, target="Convolution"
)


class _Operand(NamedTuple):
    """How `a` or `b` becomes an input of the convolution: turned, broadcast and reshaped."""

    name: str
    is_turned: bool
    batch: Shape
    shape: Shape


def _operands(problem: Problem) -> tuple[_Operand, _Operand, dict[str, Any]]:
    """Return the data, the weight and the parameters of a MatMul's convolution.

    Each matrix of `b` is one group: its rows are the channels, and the rows of `a` that meet it are
    the filters. Where `b` is a single matrix, it can be the weight instead, as in FullyConnected.
    An input is copied only if it lies otherwise, or must be repeated.
    """
    ta, tb, b = problem.params.transpose_a, problem.params.transpose_b, problem.inputs["b"].shape
    batch, depth, columns = problem.output.shape[:-2], *turned(b, tb)[-2:]
    # Along the last leading axes on which b does not change, a's matrices stack into one.
    changing = max((len(batch) - n for n, size in enumerate(b[-3::-1]) if size != 1), default=0)
    groups, rows = math.prod(batch[:changing]), math.prod(problem.output.shape[changing:-1])
    if not groups * rows * columns:  # nothing will run; a batch may be empty, but an image may not
        return _Operand("a", ta, batch, (0, 1, 1)), _Operand("b", tb, batch, (1, 1, 1)), {}
    # As the weight, b is packed once if it is bound. If transposed, it is spared a copy, which pays
    # unless the output is much larger than b.
    if groups == 1 and (problem.constants == ("b",) or (tb and rows < 2 * depth)):
        data = _Operand("a", ta, batch, (1, rows, depth))
        return data, _Operand("b", not tb, (), (columns, 1, depth)), {"layout": "channels_last"}
    of_b = batch[:changing] + (1,) * (len(batch) - changing)
    data = _Operand("b", tb, of_b, (1, groups * depth, columns))
    return data, _Operand("a", ta, batch, (groups * rows, depth, 1)), {"num_group": groups}


def _restate_matmul(problem: Problem) -> Problem:
    data, weight, params = _operands(problem)
    dtype = problem.output.dtype
    inputs = {"data": TensorSpec(data.shape, dtype), "weight": TensorSpec(weight.shape, dtype)}
    bound = ["weight"] if weight.name in problem.constants else []
    return opreg.restate(
        problem, operator="Convolution", inputs=inputs, params=params, constants=bound
    )


def _strides(shape: Shape) -> Shape:
    """Return those of a C-contiguous array, in elements, with 0 where it can be broadcast."""
    return tuple(math.prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape))


def _copy(outer: Problem, operand: _Operand) -> Op | None:
    """Return the Op that turns or repeats a flattened operand, if it does not lie as it must."""
    given, size = outer.inputs[operand.name].shape, math.prod(operand.shape)
    if not size or (size <= math.prod(given) and (not operand.is_turned or 1 in given[-2:])):
        return None
    sizes = (*operand.batch, *turned(given, operand.is_turned)[-2:])
    strides = turned(_strides((1,) * len(sizes) + given), operand.is_turned)[-len(sizes) :]
    flat = {"x0": TensorSpec((math.prod(given),), outer.output.dtype)}
    params = {"shape": (size,), "pieces": [(0, sizes, 0, strides, 0, _strides(sizes))]}
    return Dispatched(
        opreg.restate(outer, operator="Assemble", inputs=flat, params=params, constants=())
    )


class _Arranged(Op):
    returns_result = True

    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        data, self._weight, _ = _operands(outer)
        self._op, self._is_bound, self._shape = op, bool(inner.constants), inner.output.shape
        self._device, self._output = device_of(outer), outer.output
        fresh = (data,) if self._is_bound else (data, self._weight)
        self._operands = [(operand, _copy(outer, operand)) for operand in fresh]
        copied = sum(math.prod(operand.shape) for operand, copy in self._operands if copy)
        needs = [copy.workspace for _, copy in self._operands if copy]
        self.workspace = copied * outer.output.dtype.itemsize + largest(op.workspace, 0, *needs)
        self.nbytes = op.nbytes
        self.packing = self._weight if self._is_bound else None, op.packing

    def compute(self, out: Any, *inputs: Any) -> Any:
        arrays, device = dict(zip("ab", inputs, strict=True)), self._device
        for operand, copy in self._operands:
            array = arrays[operand.name]
            if copy:
                given, array = array, device.new((math.prod(operand.shape),), self._output.dtype)
                copied = copy.compute(array, device.reshape(given, (-1,)))
                array = array if device.is_mutable else copied
            arrays[operand.name] = device.reshape(array, operand.shape)
        weight = arrays.pop(self._weight.name)
        if out is None:
            result = self._op.compute(None, *arrays.values(), weight)
            return device.reshape(result, self._output.shape)
        return self._op.compute(out.reshape(self._shape), *arrays.values(), weight)

    def pack(self, name: str, array: Array) -> Any:
        if not (self._is_bound and name == self._weight.name):
            return array
        device = self._device
        array = device.xp.matrix_transpose(array) if self._weight.is_turned else array
        if self._weight.batch:
            array = device.xp.broadcast_to(array, (*self._weight.batch, *array.shape[-2:]))
        return self._op.pack("weight", device.reshape(device.contiguous(array), self._weight.shape))


MATMUL_AS_CONVOLUTION = Rewrite(
    "state as a convolution", _restate_matmul, _Arranged, lossless=True, target="Convolution"
)
