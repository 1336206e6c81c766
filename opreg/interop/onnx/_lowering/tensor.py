"""A value while a graph is recorded: its sizes, which may be open, but as a rule not its contents.

A tensor is a strided view of a buffer, as a NumPy array is. So a transpose, a slice and most
reshapes cost nothing, and an image can be (batch, channels, y, x) to ONNX while it lies
channels-last in memory.
"""

import itertools
import math
import sys
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.stride_tricks import as_strided

from opreg import ShapeError
from opreg.extend import Array, brief
from opreg.sizes import largest, sizes_in

Sizes = tuple[int, ...]

MAX_NUMBERS = 64  # in a tensor that may hold open sizes, which is room for any shape
_MAX_AXES = 64
_MAX_ELEMENTS = sys.maxsize // 16  # NumPy counts bytes, even those of an empty array's other axes


class Buffer:
    """A run of elements in memory.

    Attributes:
        known: The elements, if they are the same whenever the recording is replayed.
        packed: What kernels have made of those elements, for as long as some replay uses it.
        sizes: In place of `known`, the elements if they are a few numbers of which some are open.
        is_derived: Whether the elements are computed for each size, ahead of the steps.
    """

    __slots__ = ("dtype", "is_derived", "known", "packed", "size", "sizes")

    def __init__(self, size: int, dtype: np.dtype[Any], known: Array | None = None) -> None:
        self.size, self.dtype = size, dtype
        self.known = known if size else np.empty(0, dtype)
        self.packed: WeakValueDictionary[Hashable, Any] | None = None
        self.sizes: list[Any] | None = None
        self.is_derived = False

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_determined(self) -> bool:
        """Whether the elements follow from the sizes, and not from the data."""
        return self.known is not None or self.sizes is not None or self.is_derived

    def hold(self, numbers: list[Any]) -> None:
        """Set the elements to whole numbers, which may be open."""
        if sizes_in(numbers):
            self.sizes = numbers
        else:
            self.known, self.sizes = np.array([*map(int, numbers)]).astype(self.dtype), None


class Picks(NamedTuple):
    """Some positions on an axis, as in a `range`, but any of the three may be open."""

    start: Any
    count: Any
    step: Any = 1

    @classmethod
    def between(cls, start: int, stop: int) -> "Picks":
        return cls(start, largest(stop - start, 0))

    @classmethod
    def of(cls, positions: range) -> "Picks":
        return cls(positions.start, len(positions), positions.step)


def _check_shape(shape: Sequence[int]) -> None:
    if len(shape) > _MAX_AXES or math.prod(filter(None, shape)) > _MAX_ELEMENTS:
        raise ShapeError(f"no array has the shape {brief(tuple(shape))}")


def _dense_strides(shape: Sizes) -> Sizes:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size
    return tuple(reversed(strides))


def broadcast_shape(shapes: Sequence[Sizes]) -> Sizes:
    result: list[int] = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        first, *others = [size for size in sizes if size != 1] or [1]
        if any(size != first for size in others):
            listed = " and ".join(map(str, shapes))
            raise ShapeError(f"the shapes {listed} do not broadcast together")
        result.append(first)
    return tuple(reversed(result))


def is_numeric(value: object) -> bool:
    """Say whether a tensor can stand for a value: not for strings, a sequence or nothing."""
    return isinstance(value, np.ndarray) and value.dtype.kind != "O"


def broadcasts(shape: Sequence[int], full: Sequence[int]) -> bool:
    pairs = zip(reversed(shape), reversed(full), strict=False)
    return len(shape) <= len(full) and all(size in (1, wanted) for size, wanted in pairs)


def inverse(order: Sequence[int]) -> Sizes:
    """Return the permutation that undoes a transpose."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def memory_order(shape: Sizes, strides: Sizes) -> Sizes:
    """List the axes from the slowest in memory to the fastest. Unit and broadcast axes lead."""
    moving = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    still = [axis for axis in range(len(shape)) if axis not in moving]
    return (*still, *sorted(moving, key=lambda axis: abs(strides[axis]), reverse=True))


class Tensor:
    """A view of a buffer. Its strides and its offset count elements."""

    __slots__ = ("buffer", "offset", "shape", "strides")

    def __init__(self, buffer: Buffer, shape: Sizes, strides: Sizes, offset: int = 0) -> None:
        self.buffer, self.shape, self.strides, self.offset = buffer, shape, strides, offset

    @classmethod
    def new(
        cls, shape: Sequence[int], dtype: np.dtype[Any], order: Sequence[int] | None = None
    ) -> "Tensor":
        """Make a tensor that fills a buffer of its own, with its axes in this order in memory."""
        if order is not None:
            return cls.new([shape[axis] for axis in order], dtype).transpose(inverse(order))
        _check_shape(shape)
        return cls(Buffer(math.prod(shape), dtype), tuple(shape), _dense_strides(tuple(shape)))

    @classmethod
    def of(cls, array: Array) -> "Tensor":
        """Make a tensor whose contents are known. It shares the array's memory where it can."""
        if array.flags.c_contiguous:
            buffer = Buffer(array.size, array.dtype, array.ravel())
            return cls(buffer, array.shape, _dense_strides(array.shape))
        order = memory_order(array.shape, array.strides)
        tensor = cls.new(array.shape, array.dtype, order)
        tensor.buffer.known = array.transpose(order).ravel()
        return tensor

    @classmethod
    def of_sizes(cls, numbers: list[Any], shape: Sequence[int], dtype: np.dtype[Any]) -> "Tensor":
        """Make a tensor of whole numbers, which may be open."""
        tensor = cls.new(shape, dtype)
        tensor.buffer.hold(numbers)
        return tensor

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffer.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def count(self, axes: Iterable[int]) -> int:
        """Return the product of the sizes of some axes."""
        return math.prod(self.shape[axis] for axis in axes)

    @property
    def is_known(self) -> bool:
        """Whether its contents are the same at all sizes."""
        return self.buffer.known is not None and not sizes_in(self.place)

    @property
    def value(self) -> Array | None:
        """The contents, if they are known."""
        known = self.buffer.known
        return None if known is None or sizes_in(self.place) else self.view(known)

    @property
    def numbers(self) -> list[Any] | None:
        """The contents in a flat list, if they are a few whole numbers, known or open."""
        buffer = self.buffer
        if buffer.dtype.kind not in "bi" or sizes_in(self.place) or self.size > MAX_NUMBERS:
            return None
        if buffer.sizes is None:
            return None if buffer.known is None else self.view(buffer.known).ravel().tolist()
        if self.is_dense:
            return buffer.sizes[self.offset : self.offset + self.size]
        return [buffer.sizes[at] for at in self.view(np.arange(buffer.size)).flat]

    @property
    def place(self) -> tuple[Sizes, Sizes, int]:
        """Tells this view apart from the other views of its buffer."""
        return self.shape, self.strides, self.offset

    @property
    def order(self) -> Sizes:
        """The axes from the slowest in memory to the fastest: (0, 2, 3, 1) for channels-last."""
        return memory_order(self.shape, self.strides)

    @property
    def lies_channels_last(self) -> bool:
        return self.shape[1] > 1 and self.order[-1] == 1

    @property
    def is_dense(self) -> bool:
        """Whether it is C-contiguous, as the inputs of an operator must be."""
        step = 1
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if size != 1 and stride != step:
                return 0 in self.shape
            step *= size
        return True

    def view(self, elements: Array) -> Array:
        """Return this view of the buffer's elements, which are given as a flat array."""
        if self.is_dense:
            return elements[self.offset : self.offset + self.size].reshape(self.shape)
        strides = [stride * elements.itemsize for stride in self.strides]
        # NumPy's stride tricks know only its own dtypes, so they get plain bytes of that size.
        plain = elements[self.offset :].view(f"V{elements.itemsize}")
        return as_strided(plain, self.shape, strides).view(elements.dtype)

    def transpose(self, order: Sequence[int]) -> "Tensor":
        shape = tuple([self.shape[axis] for axis in order])
        strides = tuple([self.strides[axis] for axis in order])
        return Tensor(self.buffer, shape, strides, self.offset)

    def moveaxis(self, source: int, destination: int) -> "Tensor":
        order = list(range(self.ndim))
        order.insert(destination % self.ndim, order.pop(source))
        return self.transpose(order)

    def slice(self, axis: int, picks: Picks) -> "Tensor":
        """Keep some positions of one axis. They must lie inside it."""
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + (picks.start * strides[axis] if picks.count else 0)
        shape[axis] = picks.count
        strides[axis] *= picks.step if picks.step != 1 and picks.count > 1 else 1
        return Tensor(self.buffer, tuple(shape), tuple(strides), offset)

    def broadcast_to(self, shape: Sequence[int]) -> "Tensor":
        _check_shape(shape)
        added = len(shape) - self.ndim
        axes = list(zip(self.shape, self.strides, shape[max(added, 0) :], strict=False))
        if added < 0 or any(size not in (1, wanted) for size, _, wanted in axes):
            raise ShapeError(f"shape {self.shape} does not broadcast to {tuple(shape)}")
        strides = (0,) * added + tuple(step if size == wanted else 0 for size, step, wanted in axes)
        return Tensor(self.buffer, tuple(shape), strides, self.offset)

    def without_repeats(self, axes: Collection[int] | None = None) -> "Tensor":
        """Undo a broadcast: give size 1 to each of these axes along which nothing changes."""
        named, steps = range(self.ndim) if axes is None else axes, self.strides
        shape = [n if steps[a] or a not in named else min(n, 1) for a, n in enumerate(self.shape)]
        return Tensor(self.buffer, tuple(shape), steps, self.offset)

    def reshaped(self, shape: Sequence[int]) -> "Tensor | None":
        """Return a view of another shape, or None if that takes a copy."""
        shape = tuple(shape)
        if math.prod(shape) != self.size:
            raise ShapeError(f"shape {self.shape} cannot become {shape}")
        if self.is_dense:
            return Tensor(self.buffer, shape, _dense_strides(shape), self.offset)
        runs: list[tuple[int, int]] = []  # the (size, stride) of axes that are one run in memory
        for size, stride in zip(self.shape, self.strides, strict=True):
            if runs and runs[-1][1] == size * stride:
                runs[-1] = runs[-1][0] * size, stride
            elif size > 1:
                runs.append((size, stride))
        strides, left, stride = [], 1, 1
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return Tensor(self.buffer, shape, tuple(reversed(strides)), self.offset)
