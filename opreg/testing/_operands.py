"""Random inputs for a case, and the reference's result for them."""

from typing import Any

import numpy as np

from opreg import _registry
from opreg._problem import Array, as_dtype
from opreg._tuning.precision import reference_inputs
from opreg.testing._case import Case

Arrays = dict[str, Array]

# Without zero, which would hide a product that is dropped.
_SMALL_INTEGERS = (-3, -2, -1, 1, 2, 3)


def normal(random: np.random.Generator, shape: tuple[Any, ...], dtype: Any) -> Array:
    real = random.standard_normal(shape)
    return np.array(real + 1j * random.standard_normal(shape) if dtype.kind == "c" else real, dtype)


def _drawn(
    random: np.random.Generator, shape: tuple[int, ...], dtype: Any, is_whole: bool
) -> Array:
    if not is_whole and dtype.kind not in "biu":
        return normal(random, shape, dtype)

    def part() -> Any:
        if dtype.kind in "bu":
            return random.integers(0, 4, shape)
        return random.choice(_SMALL_INTEGERS, shape)

    return np.array(part() + 1j * part() if dtype.kind == "c" else part(), dtype)


def operands(case: Case, random: np.random.Generator, is_whole: bool = True) -> Arrays:
    """Draw small integers, whose sums are exact in any order, or else normal numbers."""
    guide = _registry.current().operator(case.operator)._guide
    drawn = guide.operands(case.problem, random, is_whole) if guide else {}
    return {
        name: drawn[name]
        if name in drawn
        else _drawn(random, shape, as_dtype(case.dtype_of(name)), is_whole)
        for name, shape in case.shapes.items()
    }


def expected(case: Case, arrays: Arrays, **changes: Any) -> Array:
    """Run the operator's reference in double precision."""
    declared = _registry.current().operator(case.operator)
    assert declared.reference is not None
    inputs = reference_inputs(declared, arrays)
    with np.errstate(all="ignore"):
        return case.pick(declared.reference(*inputs, **{**case.problem.params, **changes}))


def _strided(array: Array) -> Array:
    return np.stack([array, np.zeros_like(array)], axis=-1)[..., 0]


def _read_only(array: Array) -> Array:
    copy = array.copy()
    copy.flags.writeable = False
    return copy


def _unaligned(array: Array) -> Array:
    view = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


def _big_endian(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder(">")) if array.dtype.kind in "iufc" else array


# Ways to store an array that a kernel may not expect. Only "broadcast" changes the values.
ODD_FORMS = {
    "strided": _strided,
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "broadcast": lambda array: np.broadcast_to(array[:1] if array.ndim else array, array.shape),
    "read-only": _read_only,
    "unaligned": _unaligned,
    "big-endian": _big_endian,
}
