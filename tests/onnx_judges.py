"""Judges a Session's results by ONNX Runtime's, in the model's own types and in wider ones."""

import functools
from contextlib import suppress

import numpy as np
import onnx
from node_draws import BFLOAT16, is_float
from onnx import helper, numpy_helper
from onnx_peer import peer_of

_TOLERANCES = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 2e-5, "float64": 1e-6}
_NARROW = {np.dtype("e"): "f", BFLOAT16: "f"}
# ONNX Runtime lacks kernels for many types, and overflows in some where the result would fit.
_CHANGES = (
    {},
    _NARROW,
    dict.fromkeys([*_NARROW, np.dtype("f")], "d"),
)
_LAST_RESORTS = (
    {np.dtype("d"): "f"},
    dict.fromkeys(map(np.dtype, "bBhHiIQ"), "q"),
)


def retyped(model, feeds, changes):
    """Return a model and its feeds with other dtypes, or None if it has none of these."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    code = helper.np_dtype_to_tensor_dtype
    codes = {code(old): code(np.dtype(new)) for old, new in changes.items()}

    def changed(array):
        return array.astype(changes.get(array.dtype, array.dtype))

    for tensor in copy.graph.initializer:
        tensor.CopyFrom(
            numpy_helper.from_array(changed(numpy_helper.to_array(tensor)), tensor.name)
        )
    for kind in (value.type.tensor_type for value in copy.graph.input):
        kind.elem_type = codes.get(kind.elem_type, kind.elem_type)
    for attribute in (each for node in copy.graph.node for each in node.attribute):
        if attribute.name == "to":
            attribute.i = codes.get(attribute.i, attribute.i)
        elif attribute.HasField("t"):
            attribute.t.CopyFrom(
                numpy_helper.from_array(changed(numpy_helper.to_array(attribute.t)))
            )
    if changes and copy == model:
        return None
    return copy, {name: changed(array) for name, array in feeds.items()}


def _opinions(model, feeds, changes):
    for change in changes:
        if variant := retyped(model, feeds, change):
            with suppress(Exception):  # it has several unrelated types for what it cannot run
                yield peer_of(variant[0]).run(None, variant[1])


@np.errstate(all="ignore")
def opinions(model, feeds):
    """Return ONNX Runtime's results, once for each choice of types that it can run."""
    return [*_opinions(model, feeds, _CHANGES)] or [*_opinions(model, feeds, _LAST_RESORTS)]


@np.errstate(all="ignore")
def agrees(found, wanted):
    """Say where a result is one of the right shape, up to rounding."""
    if found.shape != wanted.shape:
        return np.False_
    if not is_float(found.dtype):
        return found == wanted.astype(found.dtype)
    tolerance = _TOLERANCES[found.dtype.name]
    found, wanted = found.astype(float), wanted.astype(found.dtype).astype(float)
    scale = np.abs(wanted[np.abs(wanted) < 1e4]).max(initial=1)
    return np.isclose(found, wanted, tolerance, tolerance * scale, equal_nan=True)


def disagreement(results, judgements):
    """Describe the first result that has an element which no judgement agrees with, if any."""
    for found, *wanted in zip(results, *judgements, strict=True):
        is_right = functools.reduce(np.logical_or, [agrees(found, each) for each in wanted])
        if not is_right.all():
            return f"got {found!r}, where ONNX Runtime gives {wanted[0]!r}"
    return None
