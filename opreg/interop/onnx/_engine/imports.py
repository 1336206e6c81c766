"""How a recording reads the arrays that it starts from, and whether it suits those of a later run.

Their sizes, and the few whole numbers that steer nodes, are the inputs of the recording's tape.
"""

from collections.abc import Hashable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from opreg.extend import Array
from opreg.interop.onnx._engine.schedule import Schedule
from opreg.interop.onnx._lowering.recorder import Decline
from opreg.interop.onnx._lowering.tensor import (
    MAX_NUMBERS,
    Buffer,
    Sizes,
    Tensor,
    is_numeric,
    memory_order,
)
from opreg.sizes import Formulas, sizes_in

_LONGEST_SHAPE = 8
# A number that steers an If goes on the tape with this added, as -1, 0 and 1 would be fixed.
_LIFT = 2**40
_MAX_STEERING = 4  # inputs of one recording. Each may double the recordings that a model needs.


class Import(NamedTuple):
    """An array that a recording reads. Along the axes `repeated`, it is broadcast."""

    value: ir.Value
    buffer: Buffer
    order: Sizes
    repeated: Sizes

    @property
    def is_plain(self) -> bool:
        return not self.repeated and [*self.order] == sorted(self.order)

    def arranged(self, array: Array) -> Array:
        """Return a view whose elements are the buffer's."""
        if self.repeated:
            array = array[(*(slice(1 if n in self.repeated else None) for n in range(array.ndim)),)]
        return array.transpose(self.order)


class _Part(Enum):
    SHAPE = auto()
    NUMBERS = auto()
    LIFTED = auto()
    BYTES = auto()
    STEADINESS = auto()


class Reading(NamedTuple):
    """One look at an array. All but its sizes and its numbers must be as `seen`."""

    value: ir.Value
    part: _Part
    seen: Hashable


def _repeated(array: Array) -> Sizes:
    """An array with no strides at all may stand in for a dense one, so it counts as dense."""
    if array.flags.c_contiguous or not any(array.strides):
        return ()
    return tuple(n for n, size in enumerate(array.shape) if size > 1 and not array.strides[n])


def _form(array: Any) -> Hashable:
    if not isinstance(array, np.ndarray) or (dtype := array.dtype).kind == "O":
        return None
    if array.flags.c_contiguous:
        return dtype, array.ndim
    return dtype, memory_order(array.shape, array.strides), _repeated(array)


def _lifted(array: Any) -> list[int] | None:
    numbers: list[int] = array.ravel().tolist()
    for place, number in enumerate(numbers):
        if abs(number) >= _LIFT // 2:
            return None
        numbers[place] += _LIFT
    return numbers


def looked_into(readings: list[Reading]) -> list[ir.Value]:
    """Return the values of which more than the shape counts."""
    return [each.value for each in readings if each.part is not _Part.SHAPE]


def _are_numbers(array: Any) -> bool:
    is_in_order: bool = array.ndim <= 1 or array.flags.c_contiguous
    return array.dtype.kind == "i" and array.size <= MAX_NUMBERS and is_in_order


def read(readings: list[Reading], arrays: Mapping[ir.Value, Any]) -> list[int] | None:
    """Return the inputs of a recording's tape, or None if the arrays differ in anything else."""
    numbers: list[int] = []
    for value, part, seen in readings:
        array = arrays[value]
        if part is _Part.SHAPE:
            if _form(array) != seen:
                return None
            numbers += array.shape if seen else ()
        elif part is _Part.NUMBERS:
            if array.size != seen:
                return None
            numbers += array.ravel().tolist()
        elif part is _Part.LIFTED:
            if array.size != seen or not (lifted := _lifted(array)):
                return None
            numbers += lifted
        elif (array.tobytes() if part is _Part.BYTES else array.flags.writeable) != seen:
            return None
    return numbers


class Imports(dict[Buffer, Import]):
    """The arrays that a recording has read so far, and how."""

    def __init__(
        self, schedule: Schedule, arrays: Mapping[ir.Value, Any], formulas: Formulas
    ) -> None:
        self._schedule, self._arrays, self._formulas = schedule, arrays, formulas
        self._named: dict[str, Any] = {}
        self._steering: dict[Buffer, Buffer] = {}
        self.readings: list[Reading] = []

    def _size(self, size: int, stated: Any) -> Any:
        """Axes that the model gives one name share a size, as far as they are equal."""
        name = None if stated is None or isinstance(stated, int) else stated.value
        if not name:
            return self._formulas.take(size, like=stated if isinstance(stated, int) else None)
        found = self._formulas.take(size, like=self._named.get(name))
        self._named.setdefault(name, found)
        return found

    def add(self, value: ir.Value) -> Tensor:
        array = self._arrays[value]
        self.readings.append(Reading(value, _Part.SHAPE, _form(array)))
        if not is_numeric(array):
            raise Decline("strings, a sequence or an optional")
        stated: Any = value.shape if value.shape and len(value.shape) == array.ndim else None
        producer, is_from_sizes = value.producer(), value in self._schedule.from_sizes
        is_short = array.ndim == 1 and array.size <= _LONGEST_SHAPE
        if is_from_sizes and is_short and producer and producer.op_type != "Range":
            stated = array.shape  # it is a shape, whose length is a rank
        shape = [*map(self._size, array.shape, stated or [None] * array.ndim)]
        order, repeated = memory_order(array.shape, array.strides), _repeated(array)
        stored = [1 if axis in repeated else size for axis, size in enumerate(shape)]
        tensor = Tensor.new(stored, array.dtype, order)
        self[tensor.buffer] = Import(value, tensor.buffer, order, repeated)
        if is_from_sizes and not sizes_in(shape) and array.size <= MAX_NUMBERS:
            # An earlier recording leaves a value read-only if it is the same at all its sizes.
            self.readings.append(Reading(value, _Part.STEADINESS, array.flags.writeable))
            if _are_numbers(array):
                self.reveal(tensor.buffer)
            elif not array.flags.writeable:
                self._memorize(tensor.buffer)
        return tensor.broadcast_to(shape) if repeated else tensor

    def for_steering(self, tensor: Tensor) -> Tensor:
        """Return a stand-in that holds a small import's contents, or else the tensor itself."""
        buffer = tensor.buffer
        if buffer not in self._steering and (numbers := self._steering_numbers(buffer)):
            self._steering[buffer] = Tensor.of_sizes(numbers, [len(numbers)], buffer.dtype).buffer
        return Tensor(self._steering.get(buffer, buffer), *tensor.place)

    def _steering_numbers(self, buffer: Buffer) -> list[Any] | None:
        if buffer not in self or buffer.is_determined or len(self._steering) == _MAX_STEERING:
            return None
        array = self._arrays[value := self[buffer].value]
        if not (array.flags.c_contiguous and 0 < array.size <= _LONGEST_SHAPE):
            return None
        if array.dtype == bool:
            self.readings.append(Reading(value, _Part.BYTES, array.tobytes()))
            return [*array.ravel().tolist()]
        if array.dtype.kind != "i" or not (lifted := _lifted(array)):
            return None
        self.readings.append(Reading(value, _Part.LIFTED, array.size))
        return [self._formulas.take(each) - _LIFT for each in lifted]

    def reveal(self, buffer: Buffer) -> None:
        """Make an import's contents known, or open sizes if they are a few whole numbers."""
        if buffer not in self:
            raise Decline("an input that is computed from the data")
        value, count = self[buffer].value, int(buffer.size)
        if _are_numbers(array := self._arrays[value]):
            self.readings.append(Reading(value, _Part.NUMBERS, count))
            buffer.hold([*map(self._formulas.take, array.ravel().tolist())])
        else:
            self._formulas.narrow()  # they may differ at each size, as a Resize's scales can
            self._memorize(buffer)

    def _memorize(self, buffer: Buffer) -> None:
        value = self[buffer].value
        self.readings.append(Reading(value, _Part.BYTES, (array := self._arrays[value]).tobytes()))
        buffer.known = np.array(self[buffer].arranged(array), order="C").ravel()
