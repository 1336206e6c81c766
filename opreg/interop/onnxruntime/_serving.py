"""The methods of ONNX Runtime's session, on a Session of opreg."""

import contextvars
import logging
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import onnx

from opreg import OpregError
from opreg.extend import ForkSafeLock, current_settings
from opreg.interop.onnx import Session
from opreg.interop.onnx._engine.host.control import is_called_off
from opreg.interop.onnx._engine.host.runtime import library
from opreg.interop.onnx._reading import StoredModel
from opreg.interop.onnx._reading.signature import argument_of
from opreg.interop.onnxruntime._descriptions import ModelMetadata, NodeArg
from opreg.interop.onnxruntime._feeds import Feeds
from opreg.interop.onnxruntime._options import noted_on
from opreg.interop.onnxruntime._request import Request
from opreg.interop.onnxruntime._values import owning_value

_STATUS = {"Fail": "1 : FAIL", "InvalidArgument": "2 : INVALID_ARGUMENT"}


def _error(kind: str, message: str) -> Exception:
    make: type[Exception] = getattr(library().capi.onnxruntime_pybind11_state, kind)
    return make(f"[ONNXRuntimeError] : {_STATUS[kind]} : {message}")


def _without_status(error: Exception) -> str:
    return str(error).split(" : ", 3)[-1] if "[ONNXRuntimeError]" in str(error) else str(error)


def _check_not_terminated(run_options: Any) -> None:
    if run_options is not None and run_options.terminate:
        raise _error("Fail", "Exiting due to terminate flag being set to true.")


def _of_any_model(name: str) -> Callable[..., Any]:
    """Make a method whose answer does not depend on the nodes."""
    return lambda self, *arguments, **keywords: getattr(self.feeds.judge(), name)(
        *arguments, **keywords
    )


def _of_the_twin(name: str) -> Callable[..., Any]:
    return lambda self, *arguments, **keywords: self.hand_over(
        f"opreg has no {name}", lambda twin: getattr(twin, name)(*arguments, **keywords)
    )


class OnOpreg:
    """Serves one model. A call that opreg cannot serve goes to its twin, on ONNX Runtime."""

    # The private attributes of ONNX Runtime's class that packages and subclasses read.
    BORROWED = frozenset(
        {"_inputs_meta", "_model_bytes", "_model_meta", "_model_path", "_outputs_meta"}
        | {"_provider_options", "_providers", "_sess", "_sess_options"}
    )

    def __init__(
        self,
        request: Request,
        stored: StoredModel,
        model: onnx.ModelProto,
        providers: dict[str, dict[str, str]],
    ) -> None:
        self._request, self._provider_options = request, providers
        self._session = session = Session(stored)
        self._providers, self._stored = list(providers), stored
        self._model_path = request.model if isinstance(request.model, str) else None
        self._model_bytes = None if self._model_path else request.model
        self.feeds, self._model_meta = Feeds(model), ModelMetadata(model)
        self._inputs_meta = list(map(NodeArg, session.get_inputs()))
        self._outputs_meta = list(map(NodeArg, session.get_outputs()))
        self._output_types = {each.name: each.type for each in self._outputs_meta}
        self._threads, self._lock = current_settings().num_threads, ForkSafeLock()
        self._pools: dict[int, ThreadPoolExecutor] = {}  # by process, since a fork has no threads
        self._twin: Any = None
        self._logged: set[str] = set()

    def __reduce__(self) -> NoReturn:
        raise TypeError("cannot pickle an InferenceSession; opreg.interop.onnx.Session can be")

    def _open_twin(self) -> Any:
        """Prefer the Session's copy of the model, since the file may have changed or gone."""
        content = self._model_bytes or self._stored.as_one_file() or self._request.model
        return self._request._replace(model=content).on_runtime()

    def hand_over(self, reason: str, call: Callable[[Any], Any], detail: str = "") -> Any:
        """Make a call on the twin. If that serves it, log why, once for each reason."""
        with self._lock:
            if self._twin is None:
                self._twin = self._open_twin()
        result = call(self._twin)
        if reason not in self._logged:
            self._logged.add(reason)
            self._request.log_handover("a call", reason + detail)
        return result

    def _names(self, output_names: Any) -> list[str]:
        names = list(output_names or self._output_types)
        if isinstance(output_names, str | bytes) and output_names:
            raise TypeError(f"output_names is a list of names, got {output_names!r}")
        for name in names:
            if not isinstance(name, str):
                raise TypeError(f"output_names is a list of names, got {names!r}")
            if name not in self._output_types:
                raise _error("InvalidArgument", f"Invalid output name:{name}")
        return names

    def run(self, output_names: Any, input_feed: Mapping[str, Any], run_options: Any = None) -> Any:
        feeds = input_feed if self.feeds.are_plain(input_feed) else self.feeds.converted(input_feed)
        names = self._names(output_names) if output_names else None
        try:
            if run_options is None:
                return self._session.run(names, feeds)
            return self._run_with(run_options, names, feeds)
        except OpregError as error:
            detail = f": {error}"
        # Only ONNX Runtime knows which of its exceptions this failure has, if it has one at all.
        self.feeds.converted(input_feed)
        _check_not_terminated(run_options)
        return self.hand_over(
            "opreg failed on it", lambda twin: twin.run(names, input_feed, run_options), detail
        )

    def _run_with(self, run_options: Any, names: list[str] | None, feeds: Mapping[str, Any]) -> Any:
        if not isinstance(run_options, library().RunOptions):
            raise TypeError(f"run_options is a RunOptions, got {type(run_options).__name__}")
        if reason := noted_on(run_options):
            return self.hand_over(reason, lambda twin: twin.run(names, feeds, run_options))
        _check_not_terminated(run_options)
        token = is_called_off.set(lambda: run_options.terminate)
        try:
            results = self._session.run(names, feeds)
        finally:
            is_called_off.reset(token)
        _check_not_terminated(run_options)
        return results

    def run_async(
        self,
        output_names: Any,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        feeds = dict(input_feed)
        if any(x.name not in feeds and "optional" not in x.type for x in self._inputs_meta):
            self.feeds.converted(feeds)  # this one mistake is raised at once

        def serve() -> None:
            try:
                results, failure = self.run(output_names, feeds, run_options), ""
            except Exception as error:
                results, failure = [], _without_status(error)
            try:
                callback(results, user_data, failure)
            except Exception:
                logging.getLogger("opreg").exception("the callback of run_async raised")

        with self._lock:
            if (pool := self._pools.get(os.getpid())) is None:
                pool = self._pools[os.getpid()] = ThreadPoolExecutor(self._threads, "opreg-async")
        pool.submit(contextvars.copy_context().run, serve)

    def _gives_numbers(self, names: list[str]) -> bool:
        """Say whether each of these outputs is a tensor that Python can make an OrtValue of."""
        kinds = map(self._output_types.__getitem__, self._names(names))
        return all(kind.startswith("tensor(") and kind != "tensor(string)" for kind in kinds)

    def run_with_ort_values(
        self, output_names: Any, input_dict_ort_values: Mapping[str, Any], run_options: Any = None
    ) -> Any:
        names, values = self._names(output_names), input_dict_ort_values
        if all(each.is_tensor() for each in values.values()) and self._gives_numbers(names):
            return list(map(owning_value, self.run(names, values, run_options)))
        return self.hand_over(
            "only it makes an OrtValue of strings, sequences or maps",
            lambda twin: twin.run_with_ort_values(names, values, run_options),
        )

    def io_binding(self) -> Any:
        from opreg.interop.onnxruntime._binding import IOBinding  # it imports ONNX Runtime

        return IOBinding(self)

    def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> None:
        if hasattr(iobinding, "run_on"):
            iobinding.run_on(self, run_options)
        else:
            reason = "the binding is not opreg's"
            self.hand_over(reason, lambda twin: twin.run_with_iobinding(iobinding, run_options))

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [NodeArg(argument_of(each)) for each in self.feeds.overridable]

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def get_session_options(self) -> Any:
        return self._request.options or library().SessionOptions()

    def get_output_memory_infos(self) -> list[Any]:
        return [self.feeds.judge().get_output_memory_infos()[0]] * len(self._outputs_meta)

    _sess_options = property(get_session_options)

    @property
    def _sess(self) -> Any:
        return self.hand_over("its native session is asked for", lambda twin: twin._sess)

    create_ortvalue_from_shape_and_type = _of_any_model("create_ortvalue_from_shape_and_type")
    disable_fallback = _of_any_model("disable_fallback")
    enable_fallback = _of_any_model("enable_fallback")
    end_profiling = _of_any_model("end_profiling")
    get_input_epdevices = _of_any_model("get_input_epdevices")
    get_input_memory_infos = _of_any_model("get_input_memory_infos")
    get_profiling_start_time_ns = _of_any_model("get_profiling_start_time_ns")
    get_tuning_results = _of_any_model("get_tuning_results")
    release_captured_graph = _of_any_model("release_captured_graph")
    set_ep_dynamic_options = _of_any_model("set_ep_dynamic_options")
    set_tuning_results = _of_any_model("set_tuning_results")
    get_provider_graph_assignment_info = _of_the_twin("get_provider_graph_assignment_info")
    run_with_ortvaluevector = _of_the_twin("run_with_ortvaluevector")
