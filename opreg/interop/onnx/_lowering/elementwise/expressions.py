"""Collects elementwise arithmetic, and records it as few calls as it can.

Nothing is recorded until a result is asked for, or until going on would be wasteful. For example,
in `x * sqrt(variance + 1e-5)` with one variance per channel, the root is a small call of its own,
and so is not computed again for each pixel.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opreg.activation import ACT_TYPES
from opreg.elementwise import EXACT_NUMBERS, INPUTS, MAX_STEPS, spell
from opreg.extend import as_dtype, dtype_name
from opreg.interop.onnx._lowering.recorder import Recorder
from opreg.interop.onnx._lowering.tensor import Sizes, Tensor, broadcast_shape, inverse
from opreg.sizes import identity, sizes_in

FLOATS = frozenset(map(as_dtype, ("float16", "bfloat16", "float32", "float64")))
BYTES = frozenset(map(as_dtype, ("int8", "uint8")))
INTEGERS = BYTES | {as_dtype("int32")}  # those that `Elementwise` reads
INT64 = as_dtype("int64")
HALVES = frozenset(each for each in FLOATS if each.itemsize == 2)
_COMPUTED = FLOATS | {INT64}
_MOST_PLAIN_STEPS = 8  # a longer function of a byte is worth a pass of its own


@dataclass(eq=False)
class Term:
    """A tensor, or a function of other terms and numbers that has not been recorded yet.

    Attributes:
        stored: The shape, with 1 on each axis along which it repeats itself, as after an Expand.
        dtype: A comparison has the dtype of what it compares, and holds 0 or 1.
        tensor: Its values in the shape `stored`, once there are any.
        unsaturated: For a term of bytes that is still to be computed, the same in float32.
    """

    shape: Sizes
    stored: Sizes
    dtype: np.dtype[Any]
    tensor: Tensor | None = None
    function: str = ""
    arguments: Sequence["Term | float"] = ()
    unsaturated: "Term | None" = None

    @classmethod
    def of(cls, tensor: Tensor) -> "Term":
        compact = tensor.without_repeats()
        return cls(tensor.shape, compact.shape, tensor.dtype, compact)

    @property
    def number(self) -> float | None:
        """Its value, if it is one element that is known."""
        value = self.tensor.value if self.tensor and math.prod(self.shape) == 1 else None
        if value is None or (self.dtype == INT64 and abs(int(value.flat[0])) >= EXACT_NUMBERS):
            return None
        return float(value.flat[0])


def _working_order(tensors: Sequence[Tensor]) -> Sizes:
    """Return the memory order of the largest tensor. Its axes of size 1 keep their places."""
    largest = max(tensors, key=lambda tensor: (tensor.size, not tensor.is_known))
    moving = (axis for axis in largest.order if largest.shape[axis] > 1)
    return tuple(next(moving) if size > 1 else axis for axis, size in enumerate(largest.shape))


class _Program:
    """The steps that compute a term, and the tensors that they read."""

    def __init__(self, term: Term) -> None:
        self.steps: list[tuple[str, list[str | float]]] = []
        self.inputs: dict[Tensor, str] = {}
        self.names: dict[Term, str] = {}
        self._word(term)
        # The inputs set the dtype, which numbers and booleans alone do not.
        if not any(x.dtype == term.dtype for x in self.inputs) and (
            not self.inputs or term.dtype in _COMPUTED - {np.dtype(np.float32)}
        ):
            self.inputs[Tensor.of(np.zeros((), term.dtype))] = f"x{len(self.inputs)}"

    def _word(self, term: Term | float) -> str | float:
        if not isinstance(term, Term):
            return term
        if term.tensor is not None:
            return self.inputs.setdefault(term.tensor, f"x{len(self.inputs)}")
        if term not in self.names:
            self.steps.append((term.function, [self._word(each) for each in term.arguments]))
            self.names[term] = f"v{len(self.steps) - 1}"
        return self.names[term]

    @property
    def fits(self) -> bool:
        return len(self.inputs) <= len(INPUTS) and len(self.steps) <= MAX_STEPS

    def as_activation(self) -> dict[str, Any] | None:
        """Return the parameters of `Activation`, if that operator does the same."""
        (function, (data, *slope)), *others = self.steps
        is_plain = all(isinstance(each, float) and math.isfinite(each) for each in slope)
        if others or function not in ACT_TYPES or data != "x0" or not is_plain:
            return None
        return {"act_type": function, "slope": slope[0] if slope else None}


class Chain:
    """Builds terms, as in `chain("add", chain("mul", x, 0.5), y)`, and records them."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self.opset = recorder, recorder.opset
        self._casts: dict[tuple[Term, np.dtype[Any]], Term] = {}
        self._terms: dict[tuple[object, ...], Term] = {}
        self._bytes: dict[Term, Term] = {}  # for a float that is one, the term of bytes

    def __call__(self, function: str, *arguments: Term | float) -> Term:
        """Apply a function of `Elementwise`, in the dtype of its first float or int64 argument."""
        terms = [each for each in arguments if isinstance(each, Term)]
        typed = terms[1:] if function == "where" else terms
        dtype = next((t.dtype for t in typed if t.dtype in _COMPUTED), np.dtype(np.float32))
        shape = broadcast_shape([each.shape for each in terms])
        stored = broadcast_shape([each.stored for each in terms])
        given = [self._argument(each, math.prod(stored), dtype) for each in arguments]
        spelt = (each if isinstance(each, Term) else repr(each) for each in given)
        key = function, identity(shape), dtype.char, *spelt
        if key not in self._terms:
            self._terms[key] = Term(shape, stored, dtype, function=function, arguments=given)
            self._program(self._terms[key])
        return self._terms[key]

    @staticmethod
    def saturated(whole: Term, dtype: np.dtype[Any]) -> Term:
        """Clamp whole numbers in float32, which `__call__` has made, to int8 or uint8."""
        return replace(whole, dtype=dtype, tensor=None, unsaturated=whole)

    def _argument(self, given: Term | float, size: int, dtype: np.dtype[Any]) -> Term | float:
        if sizes_in(given):
            return Term.of(Tensor.of_sizes([given], (), dtype))
        if not isinstance(given, Term):
            return float(given)
        if (number := given.number) is not None:
            return number
        if math.prod(given.stored) < size:
            self.tensor(given)
        if given.tensor is None and given.unsaturated:
            limits = np.iinfo(given.dtype)
            clamped = self("min", self("max", given.unsaturated, limits.min), limits.max)
            self._bytes[clamped], given = given, clamped
        is_readable = given.dtype == bool or (given.dtype in INTEGERS and dtype == np.float32)
        return given if is_readable else self.cast(given, dtype)

    def _program(self, term: Term) -> _Program:
        """Return a term's program, having recorded as many of its arguments as it takes to fit."""
        while not (program := _Program(term)).fits:
            waiting = [t for t in term.arguments if isinstance(t, Term) and t.tensor is None]
            self.tensor(max(waiting, key=lambda each: len(_Program(each).steps)))
        return program

    def _record_tables(self, program: _Program) -> None:
        """Record apart each long function from a byte to a byte, which a kernel can look up."""
        for term in reversed(program.names if len(program.inputs) > 1 else {}):
            if term in self._bytes:
                part = _Program(self._bytes[term])
                first, *others = (each.dtype for each in part.inputs or [term])
                if first in BYTES and not others and len(part.steps) > _MOST_PLAIN_STEPS:
                    term.tensor = self.tensor(self._bytes[term])

    def tensor(self, term: Term) -> Tensor:
        """Record a term, unless that has been done."""
        if term.tensor is None:
            to = dtype_name(term.dtype) if term.dtype in BYTES else None
            term.tensor = self.recorded(term, to)
        return term.tensor

    def whole(self, term: Term) -> Tensor:
        """Record a term, and return it in its full shape."""
        return self.tensor(term).broadcast_to(term.shape)

    def booleans(self, term: Term) -> Tensor:
        """Record where a term that is still to be computed is not 0."""
        return self.recorded(term, "bool")

    def recorded(self, term: Term, to: str | None) -> Tensor:
        """Record a term that is still to be computed. It lies in memory as its largest input."""
        if self._bytes:
            self._record_tables(self._program(term))
        program, rank = self._program(term), len(term.shape)
        tensors = [x.broadcast_to((1,) * (rank - x.ndim) + x.shape) for x in program.inputs]
        order = _working_order(tensors)
        inputs = {x: each.transpose(order) for x, each in zip(INPUTS, tensors, strict=False)}
        if params := program.as_activation():
            name, inputs = "Activation", {"data": inputs["x0"]}
        else:
            name, params = "Elementwise", {"program": spell(program.steps), "to": to}
        return self._recorder.call(name, inputs, **params).transpose(inverse(order))

    def cast(self, term: Term, dtype: np.dtype[Any]) -> Term:
        if term.dtype != dtype and (term, dtype) not in self._casts:
            source = self.tensor(term)
            order = source.order
            inputs = {"data": source.transpose(order)}
            result = self._recorder.call("Cast", inputs, to=dtype_name(dtype))
            cast = Term(term.shape, term.stored, dtype, result.transpose(inverse(order)))
            self._casts[term, dtype] = cast
        return self._casts.get((term, dtype), term)

    def scalar(self, term: Term) -> Term:
        """Drop the axes of a term that has one element."""
        return Term.of(self._recorder.reshape(self.tensor(term), ())) if term.shape else term

    def aligned(self, term: Term, axis: int, rank: int) -> Term:
        """Add axes of size 1, so that a term's first axis meets `axis` of an array of this rank."""
        added = (1,) * (rank - axis - len(term.shape))
        tensor = self._recorder.reshape(self.tensor(term), term.stored + added)
        return Term(term.shape + added, tensor.shape, term.dtype, tensor)


def cast(recorder: Recorder, x: Tensor, dtype: np.dtype[Any]) -> Tensor:
    if x.dtype == dtype:
        return x
    chain = Chain(recorder)
    return chain.whole(chain.cast(Term.of(x), dtype))


def widened(recorder: Recorder, x: Tensor) -> Tensor:
    """Turn float16 and bfloat16 into float32, in which a node of several steps is computed."""
    return cast(recorder, x, np.dtype(np.float32)) if x.dtype in HALVES else x
