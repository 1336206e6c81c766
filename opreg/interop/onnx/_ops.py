"""Conv, ConvTranspose and ConvInteger for ONNX's reference evaluator."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from onnx.reference.op_run import OpRun
from propcache import cached_property

from opreg import Bound, DTypeError, OpregError, ParamError, ShapeError, TensorSpec
from opreg._dispatch.choice import stored_kernel
from opreg._dispatch.explain import read_question
from opreg._dispatch.stored import store
from opreg._util.arrays import as_spec
from opreg.extend import Array, Settings, as_array, brief, current_settings, naming
from opreg.interop.onnx._lowering.windows import Call, call_of
from opreg.interop.onnx._reading.protos import label_of
from opreg.interop.onnx._snapshot import Snapshot, is_immutable

# A product of two centred bytes is at most 255**2, and float32 holds every integer up to 2**24.
_FLOAT32_TAPS = 2**24 // 255**2


class _Binding(NamedTuple):
    """A node's bound operator, with what is needed to tell whether it is still up to date."""

    call: Call
    settings: Settings
    sources: dict[str, Snapshot]
    bound: Bound

    def serves(self, call: Call, sources: dict[str, Array]) -> bool:
        return (
            (self.call, self.settings) == (call, current_settings())
            and self.sources.keys() == sources.keys()
            and all(self.sources[name].matches(array) for name, array in sources.items())
        )


class _Node(OpRun):
    """A node that binds its weights, and binds again only if they or the settings change.

    Threads may share an evaluator. To need no lock, a run reads each cached tuple only once, and
    replaces it with a new one instead of changing it.
    """

    op_domain = ""
    _binding: _Binding | None = None
    _last_call: tuple[Hashable, Call] | None = None

    @cached_property
    def _label(self) -> str:
        return label_of(self.onnx_node)

    def run(self, *inputs: Any, **context: Any) -> Any:
        with naming(self._label):
            try:
                return super().run(*inputs, **context)  # type: ignore[no-untyped-call]
            except TypeError as error:
                if isinstance(error.__cause__, OpregError):  # OpRun has replaced its message
                    raise error.__cause__ from None
                raise

    def _call(self, data: Array, weight: Array, attributes: dict[str, Any]) -> Call:
        # Inside a function, even the attributes may differ from one run to the next.
        key = data.shape, data.dtype, weight.shape, weight.dtype, repr(attributes)
        last = self._last_call
        if last is None or last[0] != key:
            specs = as_spec("data", data), as_spec("weight", weight)
            last = self._last_call = key, call_of(type(self).__name__, attributes, *specs)
        return last[1]

    def _constants(self, sources: dict[str, Array], dtype: np.dtype[Any]) -> dict[str, Any]:
        """Return the inputs to bind, as arrays that nobody else can change."""
        return {
            name: array.astype(dtype, "C", copy=not is_immutable(array))
            for name, array in sources.items()
        }

    def _bound(self, data: Array, attributes: dict[str, Any], **given: Any) -> tuple[Bound, Call]:
        sources = {name: as_array(name, each) for name, each in given.items() if each is not None}
        if "weight" not in sources:
            raise ParamError("needs a weight, but its second input is left out")
        call, binding = self._call(data, sources["weight"], attributes), self._binding
        if binding is None or not binding.serves(call, sources):
            constants = self._constants(sources, call.dtype)
            with call.configured():
                bound = Bound(call.operator, constants, call.params, current_settings())
            snapshots = {name: Snapshot(array) for name, array in sources.items()}
            binding = self._binding = _Binding(call, current_settings(), snapshots, bound)
        return binding.bound, call


class _FloatNode(_Node):
    def _run(self, data: Any, weight: Any, bias: Any = None, **attributes: Any) -> tuple[Array]:
        data = as_array("data", data)
        bound, _ = self._bound(data, attributes, weight=weight, bias=bias)
        return (bound(data),)


class Conv(_FloatNode):
    """ONNX's Conv, as `Convolution`."""


class ConvTranspose(_FloatNode):
    """ONNX's ConvTranspose, as `Deconvolution`."""


def _zero_points(array: Array, name: str, given: Any, count: int) -> Array:
    """Return one zero point, or `count` of them along the first axis, in the array's dtype."""
    if given is None:
        return np.zeros((), array.dtype)
    zero = as_array(name, given)
    if zero.dtype.kind not in "iu":
        raise DTypeError(f"{name} takes {array.dtype}, got {zero.dtype}")
    if zero.size not in (1, count):
        counts = "one value" if count == 1 else f"one value, or one for each of {count} filters"
        raise ShapeError(f"{name} takes {counts}, got shape {zero.shape}")
    if np.any(zero.astype(array.dtype) != zero):
        raise ParamError(f"{name} must fit {array.dtype}, got {brief(zero.tolist())}")
    return zero.astype(array.dtype).reshape(-1, *[1] * (array.ndim - 1))


class ConvInteger(_Node):
    """ONNX's ConvInteger, whose sums are exact.

    It runs on the 8-bit kernels. But a backend that is forced or tuned knows the layer as a direct
    `Convolution`, in a float type that holds every sum.
    """

    def _call(self, data: Array, weight: Array, attributes: dict[str, Any]) -> Call:
        call, is_short = super()._call(data, weight, attributes), weight[:1].size <= _FLOAT32_TAPS
        dtype, settings = np.dtype("float32" if is_short else "float64"), current_settings()
        in_floats = call._replace(operator="Convolution", dtype=dtype)
        if settings.backend is not None:
            return in_floats
        if not store.in_force():
            return call
        specs = {"data": TensorSpec(data.shape, dtype), "weight": TensorSpec(weight.shape, dtype)}
        strict = settings._replace(accuracy="strict")
        problem, _ = read_question("Convolution", (), specs | call.params, strict, ["weight"])
        return in_floats if stored_kernel(problem) else call

    def _constants(self, sources: dict[str, Array], dtype: np.dtype[Any]) -> dict[str, Any]:
        weight, zero = sources["weight"], sources.get("w_zero_point")
        zero = _zero_points(weight, "w_zero_point", zero, len(weight))
        return {"weight": np.subtract(weight, zero, dtype=dtype)}

    def _run(
        self,
        data: Any,
        weight: Any,
        x_zero_point: Any = None,
        w_zero_point: Any = None,
        **attributes: Any,
    ) -> tuple[Array]:
        data = as_array("data", data)
        bound, call = self._bound(data, attributes, weight=weight, w_zero_point=w_zero_point)
        zero = _zero_points(data, "x_zero_point", x_zero_point, 1).reshape(())
        if call.operator != "Convolution":
            return (bound(data, zero),)
        # The zero point comes off before the padding goes on, so padding counts as the zero point.
        sums = bound(np.subtract(data, zero, dtype=call.dtype))
        return (sums.astype(np.int64).astype(np.int32),)  # past int32 a sum wraps


OPS: list[type[OpRun]] = [Conv, ConvTranspose, ConvInteger]
