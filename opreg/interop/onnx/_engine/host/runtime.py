"""Runs nodes on ONNX Runtime, which is imported only if some node needs it."""

import ctypes
import functools
import inspect
import os
import re
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from opreg import OpregError
from opreg.extend import Array
from opreg.interop.onnx._engine.host.excerpt import Excerpt
from opreg.interop.onnx._engine.host.runner import Invalid, Unsupported
from opreg.interop.onnx._reading.graphs import constant
from opreg.interop.onnx._reading.protos import ModelError, one_line

NAME = "ONNX Runtime"

_PROVIDERS = ["CPUExecutionProvider"]
_MAX_INLINE = 1024  # elements; it reads the values of small constants while it checks a model
_LACKING = re.compile("not.implemented|not support|unsupported", re.I)  # it has no class for this
_FATAL = 4  # the level of its log. All that it would print is raised too.
# Each of its sessions has threads and memory of its own, and a model may need hundreds.
_MAX_THREADS = 1024
_FEW_SESSIONS = 8


@functools.cache
def library() -> Any:
    # Without this variable, it reports to its makers as it starts, before it can be told not to.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError as error:
        raise Unsupported(
            f"ONNX Runtime is needed, and cannot be imported ({one_line(error)}): "
            "pip install onnxruntime"
        ) from None
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def session_class() -> Any:
    """Return its own InferenceSession, though opreg's may have taken that name."""
    return library().capi.onnxruntime_inference_collection.InferenceSession


def real_session(*arguments: Any, **keywords: Any) -> Any:
    """Make a session of its own, though opreg may have wrapped the constructor."""
    session = object.__new__(kind := session_class())
    inspect.unwrap(kind.__init__)(session, *arguments, **keywords)
    return session


@functools.cache
def schemas() -> dict[tuple[str, str], list[Any]]:
    """Return the forms that it knows of each (domain, type) of node, the newest first."""
    found: dict[tuple[str, str], list[Any]] = {}
    known = library().capi.onnxruntime_pybind11_state.get_all_operator_schema()
    for schema in sorted(known, key=lambda each: -each.since_version):
        found.setdefault((schema.domain, schema.name), []).append(schema)
    return found


def dtype_named(kind: str) -> ir.DataType:
    """Read a type such as "tensor(float)". Any that is no tensor's gives UNDEFINED."""
    name = kind.removeprefix("tensor(").removesuffix(")").upper()
    return ir.DataType.__members__.get(name, ir.DataType.UNDEFINED)


def _said(error: Exception) -> str:
    """Return a message of its own, without the codes and the places in its source."""
    text = re.sub(r".*Status Message: |.*ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    return one_line(
        re.sub(r"\S+\.(?:cc|h):\d+ (?:[^(]*\(.*?\)(?: const)?(?: \[with .*?\])? )?", "", text)
    )


def _refusal(error: Exception) -> Unsupported:
    kind = Invalid if "ShapeInferenceError" in str(error) else Unsupported
    return kind(f"{NAME} says: {_said(error)}")


def _is_numpys(code: int) -> bool:
    """Say whether NumPy itself has a dtype. ONNX Runtime takes and gives only those as arrays."""
    return not code or onnx.helper.tensor_dtype_to_np_dtype(code).isbuiltin == 1


def as_value(content: Any) -> Any:
    """Return ONNX Runtime's own form of an array. It shares the memory where it can."""
    if not isinstance(content, np.ndarray) or content.dtype.kind == "O":
        raise Unsupported(f"{NAME} cannot give this type for strings, sequences or maps")
    code, array = ir.DataType.from_numpy(content.dtype), np.asarray(content, order="C")
    if code.bitwidth < 8:  # it wants the elements packed, at the start of an array of their shape
        packed = np.frombuffer(ir.Tensor(array).tobytes(), np.uint8)
        array = np.empty(array.shape, np.uint8)
        array.reshape(-1)[: len(packed)] = packed
    return library().OrtValue.ortvalue_from_numpy_with_onnx_type(array, int(code))


def as_array(value: Any) -> Array:
    code, shape = ir.DataType(value.element_type()), value.shape()
    if _is_numpys(code):
        plain: Array = value.numpy()
        return plain
    nbytes = -(-int(np.prod(shape)) * code.bitwidth // 8)
    content = ctypes.string_at(value.data_ptr(), nbytes)
    stored = onnx.TensorProto(dims=shape, data_type=code, raw_data=content)
    return onnx.numpy_helper.to_array(stored).copy()


class Share:
    """What the sessions of one model have between them.

    Attributes:
        users: The first node of each session, made or foreseen.
    """

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.users: set[ir.Node] = set()


def _options(share: Share) -> Any:
    options = library().SessionOptions()
    options.intra_op_num_threads = min(share.threads, 1 + _MAX_THREADS // len(share.users))
    options.enable_cpu_mem_arena = are_few = len(share.users) <= _FEW_SESSIONS
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(are_few)))
    options.log_severity_level = _FATAL
    # Its threads would go on spinning while opreg's work.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # By default it would round the data of a 4-bit product to 8 bits, which no node asks for.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    return options


class OnRuntime:
    """A function that runs an excerpt, given its inputs. It holds the constants among them.

    Args:
        types: Those of the inputs. A constant is converted to its type here.
    """

    def __init__(self, excerpt: Excerpt, types: Sequence[onnx.TypeProto], share: Share) -> None:
        self._excerpt, self._types, self._share = excerpt, types, share
        share.users.add(excerpt.nodes[0])
        self._wanted = [excerpt.names[value] for value in excerpt.outputs]
        self._places = {v: at for at, v in enumerate(excerpt.inputs) if v is not None}
        fed = {excerpt.names[v]: at for v, at in self._places.items() if v.const_value is None}
        self._fed = list(fed.items())
        self._rare = [n for n, at in self._fed if not _is_numpys(types[at].tensor_type.elem_type)]
        self._session = self._open()
        codes = (dtype_named(each.type) for each in self._session.get_outputs())
        self._gives_rare = not all(map(_is_numpys, codes))
        if share.threads > 1:
            _THREADED.add(self)

    def _open(self) -> Any:
        options, model, large = _options(self._share), self._excerpt.model(), {}
        for value, at in self._places.items():
            name, kind, array = self._excerpt.names[value], self._types[at], constant(value)
            if array is None:
                model.graph.input.add(name=name, type=kind)
                continue
            code = kind.tensor_type.elem_type
            array = array.astype(onnx.helper.tensor_dtype_to_np_dtype(code), copy=False)
            if array.size <= _MAX_INLINE or array.dtype.kind == "O":
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
                continue
            large[name] = as_value(array)  # given apart, since a model holds under 2 GB
            tensor = model.graph.initializer.add(name=name, data_type=code, dims=array.shape)
            tensor.data_location = tensor.EXTERNAL
            tensor.external_data.add(key="location", value="apart")
        if large:
            options.add_external_initializers(list(large), list(large.values()))
        self._large = large  # it may go on reading them where they lie
        refusals = []
        for opset in self._excerpt.equivalent_opsets():
            model.opset_import[0].version = opset
            try:
                return real_session(
                    model.SerializeToString(), options, _PROVIDERS, enable_fallback=False
                )
            except MemoryError:
                raise
            except Exception as error:  # its errors have no base of their own
                refusals.append(_refusal(error))
        raise refusals.pop(0)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        if self._session is None:
            self._session = self._open()
        feeds = {name: inputs[at] for name, at in self._fed}
        try:
            if self._gives_rare:
                values = {name: as_value(each) for name, each in feeds.items()}
                return tuple(map(as_array, self._session.run_with_ort_values(self._wanted, values)))
            for name in self._rare:
                feeds[name] = as_value(feeds[name])
            return tuple(self._session.run(self._wanted, feeds))
        except (OpregError, MemoryError):
            raise
        except Exception as error:
            culprit = re.search(r"Name:'(.*?)' Status Message", str(error))
            # A node without a name is its own, in the function that it has in place of a kernel.
            if _LACKING.search(_said(error)) or (culprit and not culprit[1]):
                raise _refusal(error) from None
            label = culprit[1] if culprit else self._excerpt.label
            raise ModelError(f"{label} failed: {NAME} says: {_said(error)}") from error

    def abandon(self) -> None:
        """Never free the session, since that waits for threads that a forked child lacks."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._session))
        self._session = None


_THREADED: "weakref.WeakSet[OnRuntime]" = weakref.WeakSet()


def _abandon_all() -> None:
    for each in _THREADED:
        each.abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_all)
