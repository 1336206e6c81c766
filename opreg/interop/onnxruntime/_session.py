"""The class that takes the place of ONNX Runtime's InferenceSession."""

import functools
import os
import sys
from abc import ABCMeta
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opreg.interop.onnx._engine.host.runtime import library, session_class
from opreg.interop.onnxruntime._opening import open_engine
from opreg.interop.onnxruntime._options import watch_options
from opreg.interop.onnxruntime._request import Request
from opreg.interop.onnxruntime._serving import OnOpreg
from opreg.interop.onnxruntime._subclasses import rebased


class _Meta(ABCMeta):  # so that a subclass may be abstract
    def __instancecheck__(cls, instance: Any) -> bool:
        """While this class has ONNX Runtime's name, the sessions from before are its own too."""
        if getattr(sys.modules.get("onnxruntime"), "InferenceSession", None) is cls:
            return isinstance(instance, session_class())
        return super().__instancecheck__(instance)


class _UntilImported:
    """Holds the place of ONNX Runtime's class among the bases, since to import that takes time."""


def _forwarded(name: str) -> Callable[..., Any]:
    def method(self: "InferenceSession", *arguments: Any, **keywords: Any) -> Any:
        return getattr(self._opreg_engine, name)(*arguments, **keywords)

    method.__name__, method.__qualname__ = name, f"InferenceSession.{name}"
    return method


class InferenceSession(_UntilImported, metaclass=_Meta):
    """Runs a model on opreg, with ONNX Runtime's arguments, methods and exception types.

    `intra_op_num_threads` sets the threads, and options that only steer ONNX Runtime's optimiser
    are ignored. What opreg cannot honour, such as a GPU or an `.ort` file, goes to ONNX Runtime
    whole, and the logger `opreg` warns with the reason.
    """

    # An `OnOpreg`, or ONNX Runtime's own session. The names keep clear of a subclass's.
    _opreg_engine: Any = None
    _opreg_request: Request

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not issubclass(kind := type(self), InferenceSession):  # `enable()` has led it here
            is_real = kind is session_class()
            self.__class__ = InferenceSession if is_real else rebased(kind, InferenceSession)
        request = Request.of(path_or_bytes, sess_options, providers, provider_options, kwargs)
        self._opreg_engine, self._opreg_request = open_engine(request), request
        _join_if_imported()

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> Any:
        return self._opreg_engine.run(output_names, input_feed, run_options)

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        request = self._opreg_request.on(providers, provider_options)
        self._opreg_engine, self._opreg_request = open_engine(request), request

    create_ortvalue_from_shape_and_type = _forwarded("create_ortvalue_from_shape_and_type")
    disable_fallback = _forwarded("disable_fallback")
    enable_fallback = _forwarded("enable_fallback")
    end_profiling = _forwarded("end_profiling")
    get_input_epdevices = _forwarded("get_input_epdevices")
    get_input_memory_infos = _forwarded("get_input_memory_infos")
    get_inputs = _forwarded("get_inputs")
    get_modelmeta = _forwarded("get_modelmeta")
    get_output_memory_infos = _forwarded("get_output_memory_infos")
    get_outputs = _forwarded("get_outputs")
    get_overridable_initializers = _forwarded("get_overridable_initializers")
    get_profiling_start_time_ns = _forwarded("get_profiling_start_time_ns")
    get_provider_graph_assignment_info = _forwarded("get_provider_graph_assignment_info")
    get_provider_options = _forwarded("get_provider_options")
    get_providers = _forwarded("get_providers")
    get_session_options = _forwarded("get_session_options")
    get_tuning_results = _forwarded("get_tuning_results")
    io_binding = _forwarded("io_binding")
    release_captured_graph = _forwarded("release_captured_graph")
    run_async = _forwarded("run_async")
    run_with_iobinding = _forwarded("run_with_iobinding")
    run_with_ort_values = _forwarded("run_with_ort_values")
    run_with_ortvaluevector = _forwarded("run_with_ortvaluevector")
    set_ep_dynamic_options = _forwarded("set_ep_dynamic_options")
    set_tuning_results = _forwarded("set_tuning_results")

    def __getattr__(self, name: str) -> Any:
        """Give the private attributes that packages read, such as `_model_path`."""
        engine = self._opreg_engine
        is_known = name in OnOpreg.BORROWED if isinstance(engine, OnOpreg) else engine is not None
        if not is_known or name.startswith("__"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(engine, name)


def _adopt_bindings(real: Any) -> None:
    """Make `IOBinding(session)` give what `session.io_binding()` does."""
    construct = real.__init__

    @functools.wraps(construct)
    def adopt(binding: Any, session: Any) -> None:
        engine = getattr(session, "_opreg_engine", None)
        if type(binding) is real and isinstance(engine, OnOpreg):
            own = engine.io_binding()
            binding.__class__, binding.__dict__ = type(own), vars(own)
        else:
            construct(binding, session)

    real.__init__ = adopt


@functools.cache
def joined_library() -> Any:
    """Import ONNX Runtime, and make its classes and ours know each other."""
    InferenceSession.__bases__ = (session_class(),)
    watch_options(library())
    _adopt_bindings(library().IOBinding)
    return library()


def _join_if_imported() -> None:
    if sys.modules.get("onnxruntime"):
        joined_library()


_join_if_imported()
