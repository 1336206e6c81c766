"""The normalisations that take their statistics from the data.

An inference BatchNormalization does not, and is one of the elementwise formulas.
"""

import math
from collections.abc import Collection
from typing import Any

import onnx_ir as ir

from opreg import ParamError, ShapeError
from opreg.interop.onnx._lowering.arguments import axes_in, axis_in
from opreg.interop.onnx._lowering.elementwise.expressions import HALVES, Chain, Term, cast, widened
from opreg.interop.onnx._lowering.elementwise.formulas import EPSILON
from opreg.interop.onnx._lowering.lines import Lines, lines_along, need_floats
from opreg.interop.onnx._lowering.recorder import Decline, Recorder
from opreg.interop.onnx._lowering.reducing import Total, compute
from opreg.interop.onnx._lowering.table import lowers
from opreg.interop.onnx._lowering.tensor import Sizes, Tensor
from opreg.interop.onnx._reading.graphs import FUSED, is_used

Factors = dict[str, Tensor]  # "scale" and "shift", as far as there are any


def _factors(scale: Tensor | None, shift: Tensor | None) -> Factors:
    return {name: each for name, each in (("scale", scale), ("shift", shift)) if each is not None}


def _fitting_lines(x: Tensor, axes: Collection[int], varying: set[int]) -> Lines | None:
    """Find lines that `Normalize` takes, if its factors vary along some axes.

    The rest of the normalised axes must make groups of neighbouring lines, and the factors must
    vary either along the lines or across them.
    """
    for lines in sorted(lines_along(x, axes, varying), key=lambda each: varying >= {*each.along}):
        rest = [axis for axis in (*lines.outer, *lines.inner) if axis in axes]
        is_grouped = not rest or tuple(rest) == (lines.inner or lines.outer)[-len(rest) :]
        if is_grouped and (varying <= {*lines.along} or varying.isdisjoint(lines.along)):
            return lines
    return None


def _factor_shape(lines: Lines, shape: Sizes, varying: set[int]) -> list[int]:
    """Return the shape that a factor is broadcast to, so that its view is one that fits."""
    spanned = lines.along
    if varying.isdisjoint(lines.along):
        first = next((at for at, axis in enumerate(lines.outer) if axis in varying), len(shape))
        spanned = (*lines.outer[first:], *lines.inner)
    return [size if axis in spanned else 1 for axis, size in enumerate(shape)]


def _broadcasts_to(factor: Tensor, x: Tensor) -> bool:
    pairs = zip(reversed(factor.shape), reversed(x.shape), strict=False)
    return factor.ndim <= x.ndim and all(own in (1, size) for own, size in pairs)


def _scaled_apart(recorder: Recorder, x: Tensor, factors: Factors) -> Tensor:
    chain, term = Chain(recorder), Term.of(x)
    for name, factor in factors.items():
        term = chain("mul" if name == "scale" else "add", term, Term.of(factor))
    return chain.tensor(term).broadcast_to(term.shape)


def _normalized(
    recorder: Recorder, x: Tensor, axes: Collection[int], factors: Factors, **params: Any
) -> Tensor:
    """Normalise over some axes, and apply factors that broadcast as in NumPy."""
    if not x.size:
        return _scaled_apart(recorder, x, factors)
    if x.dtype in HALVES:
        factors = {name: widened(recorder, each) for name, each in factors.items()}
        result = _normalized(recorder, widened(recorder, x), axes, factors, **params)
        return cast(recorder, result, x.dtype)
    sizes = (enumerate(each.shape, x.ndim - each.ndim) for each in factors.values())
    varying = {axis for each in sizes for axis, size in each if size > 1}
    fit = all(_broadcasts_to(each, x) for each in factors.values())
    lines = _fitting_lines(x, axes, varying) if fit else None
    if lines is None and factors:
        return _scaled_apart(recorder, _normalized(recorder, x, axes, {}, **params), factors)
    lines = lines or Lines.moved_last(x, axes)
    shape = _factor_shape(lines, x.shape, varying)
    given = {"data": x} | {name: each.broadcast_to(shape) for name, each in factors.items()}
    inputs = {name: lines.view(recorder, each) for name, each in given.items()}
    group = math.prod(x.shape[axis] for axis in axes if axis not in lines.along)
    result = recorder.call("Normalize", inputs, group=group, **params)
    return lines.restore(recorder, result, x.shape)


def _in_groups(recorder: Recorder, x: Tensor, groups: int, factors: Factors, eps: float) -> Tensor:
    """Normalise each sample in equal parts, which as a rule are groups of whole channels."""
    if x.ndim < 2 or not x.size or x.shape[1] % groups:
        batch, sample = math.prod(x.shape[:1]), math.prod(x.shape[1:])
        parts = recorder.reshape(x, (batch, groups, sample // groups))
        result = _normalized(recorder, parts, [2], {}, eps=eps)
        return _scaled_apart(recorder, recorder.reshape(result, x.shape), factors)
    if not all(_broadcasts_to(each, x) for each in factors.values()):
        return _scaled_apart(recorder, _in_groups(recorder, x, groups, {}, eps), factors)

    def split(tensor: Tensor) -> Tensor:
        batch, channels, *image = (1,) * (x.ndim - tensor.ndim) + tensor.shape
        parts = (groups, channels // groups) if channels > 1 else (1, 1)
        return recorder.reshape(tensor, (batch, *parts, *image))

    factors = {name: split(each) for name, each in factors.items()}
    result = _normalized(recorder, split(x), range(2, x.ndim + 1), factors, eps=eps)
    return recorder.reshape(result, x.shape)


def _epsilon(node: ir.Node) -> float:
    eps = node.attributes.get_float("epsilon", EPSILON)
    if not 0 <= eps < math.inf:
        raise Decline(f"epsilon = {eps}")
    return eps


@lowers("Normalize", domain=FUSED)
def _recognised(
    recorder: Recorder,
    node: ir.Node,
    x: Tensor,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
) -> Tensor:
    params, factors = dict(node.meta["normalization"]), _factors(scale, shift)
    if "groups" in params:
        return _in_groups(recorder, x, factors=factors, **params)
    return _normalized(recorder, x, axes_in(params.pop("axes"), x.ndim), factors, **params)


@lowers("LayerNormalization", "RMSNormalization")
def _layer_normalization(
    recorder: Recorder, node: ir.Node, x: Tensor, scale: Tensor, shift: Tensor | None = None
) -> Tensor:
    need_floats(x, scale, shift)
    if any(map(is_used, node.outputs[1:])):
        raise Decline("the output Mean or InvStdDev")
    factors = _factors(scale, shift)
    for name, factor in factors.items():
        if not _broadcasts_to(factor, x):
            raise ShapeError(f"a {name} of shape {factor.shape} does not fit data of {x.shape}")
    axes = range(axis_in(node.attributes.get_int("axis", -1), x.ndim), x.ndim)
    center = node.op_type == "LayerNormalization"
    return _normalized(recorder, x, axes, factors, eps=_epsilon(node), center=center)


@lowers("InstanceNormalization", "GroupNormalization")
def _group_normalization(
    recorder: Recorder, node: ir.Node, x: Tensor, scale: Tensor, shift: Tensor
) -> Tensor:
    need_floats(x, scale, shift)
    if not x.size:
        return x
    groups = count = channels = x.shape[axis_in(1, x.ndim)]
    if node.op_type == "GroupNormalization":
        groups = node.attributes.get_int("num_groups", 0)
        if groups < 1 or channels % groups:
            raise ParamError(f"num_groups must divide the {channels} channels, got {groups}")
        count = groups if recorder.opset < 21 else channels

    def per_channel(name: str, factor: Tensor) -> Tensor:
        if factor.shape != (count,):
            raise ShapeError(f"the {name} must have shape ({count},), got {factor.shape}")
        repeated = factor.broadcast_to((channels // count, count)).transpose((1, 0))
        return recorder.reshape(repeated, (channels, *[1] * (x.ndim - 2)))

    factors = {name: per_channel(name, each) for name, each in _factors(scale, shift).items()}
    return _in_groups(recorder, x, groups, factors, _epsilon(node))


@lowers("LpNormalization")
def _lp_normalization(recorder: Recorder, node: ir.Node, x: Tensor) -> Tensor:
    need_floats(x)
    if (p := node.attributes.get_int("p", 2)) not in (1, 2):
        raise Decline(f"p = {p}")

    def formula(f: Chain, total: Total, data: Term) -> Term:
        norm = total("sum_abs" if p == 1 else "norm", data)
        return f("where", norm, f("div", data, norm), 0)

    return compute(recorder, formula, x, [axis_in(node.attributes.get_int("axis", -1), x.ndim)])


@lowers("MeanVarianceNormalization")
def _mean_variance_normalization(recorder: Recorder, node: ir.Node, x: Tensor) -> Tensor:
    need_floats(x)

    def formula(f: Chain, total: Total, data: Term) -> Term:
        centred = f("sub", data, total("mean", data))
        deviation = f(
            "div", total("norm", centred), math.prod(x.shape[axis] for axis in axes) ** 0.5
        )
        return f("div", centred, f("add", deviation, node.attributes.get_float("epsilon", 1e-9)))

    axes = axes_in(node.attributes.get_ints("axes", (0, 2, 3)) or range(x.ndim), x.ndim)
    return compute(recorder, formula, x, axes)
