"""Moves the large constants that the other passes have computed out of memory."""

import onnx_ir as ir

from opreg.extend import Array
from opreg.interop.onnx._lowering.tensor import inverse, memory_order
from opreg.interop.onnx._passes.editing import each_node
from opreg.interop.onnx._reading.graphs import constant
from opreg.interop.onnx._reading.shelf import MIN_PART_BYTES, is_stored, shelved_arrays


def shelve_constants(model: ir.Model) -> None:
    """Each keeps its order in memory. One that repeats or skips elements stays as it is."""
    found: dict[ir.Value, tuple[Array, tuple[int, ...]]] = {}
    for value in (value for node, _ in each_node(model) for value in node.inputs if value):
        array = constant(value)
        if array is None or array.nbytes < MIN_PART_BYTES or array.dtype.kind in "OSU":
            continue
        order = memory_order(array.shape, array.strides)
        if (dense := array.transpose(order)).flags.c_contiguous and not is_stored(array):
            found[value] = dense, order
    arrays = shelved_arrays([dense for dense, _ in found.values()])
    for (value, (_, order)), array in zip(found.items(), arrays, strict=True):
        value.const_value = ir.Tensor(array.transpose(inverse(order)))
