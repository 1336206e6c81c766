"""Reads ONNX Runtime's SessionOptions and RunOptions, much of which can only be written."""

import functools
import os
import weakref
from typing import Any

import numpy as np
import onnx

from opreg.interop.onnx._engine.host.runtime import library, real_session
from opreg.interop.onnx._reading import StoredModel
from opreg.interop.onnxruntime._outline import outline, required_inputs
from opreg.interop.onnxruntime._request import Request

CPU = "CPUExecutionProvider"
_TAKE_NO_NODES = {CPU, "AzureExecutionProvider"}  # the second only calls remote models
# These calls leave no mark that could be read later, so they are noted as they are made.
_WATCHED = {
    ("SessionOptions", "register_custom_ops_library"): "the options have a custom library",
    ("SessionOptions", "add_external_initializers_from_files_in_memory"): (
        "the options hold external data"
    ),
    ("RunOptions", "add_active_adapter"): "the options have a LoRA adapter",
}
_noted: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()


class Unhonoured(Exception):
    """Says why only ONNX Runtime can do what is asked."""


def _noting(method: Any, reason: str) -> Any:
    @functools.wraps(method)
    def noting(options: Any, *arguments: Any, **keywords: Any) -> Any:
        result = method(options, *arguments, **keywords)
        _noted[options] = reason
        return result

    return noting


def watch_options(runtime: Any) -> None:
    for (owner, name), reason in _WATCHED.items():
        if method := getattr(kind := getattr(runtime, owner), name, None):
            setattr(kind, name, _noting(method, reason))


def noted_on(options: Any) -> str | None:
    """Say what was added to some options that opreg cannot honour."""
    return _noted.get(options)


def _entry(options: Any, key: str) -> str | None:
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:  # it is not set
        return None


def check_request(request: Request) -> None:
    """Raise `Unhonoured` for whatever shows without a look at the model."""
    model, options = request.model, request.options
    if model.lower().endswith(".ort") if isinstance(model, str) else model[4:8] == b"ORTM":
        raise Unhonoured("the model is in ONNX Runtime's own format")
    from_model = os.environ.get("ORT_LOAD_CONFIG_FROM_MODEL") == "1"
    if int(request.keywords.get("read_config_from_model", from_model)) == 1:
        raise Unhonoured("the options are to be read from the model")
    if options is None:
        return
    if not isinstance(options, library().SessionOptions):
        raise Unhonoured("the options are no SessionOptions")
    if reason := noted_on(options):
        raise Unhonoured(reason)
    if options.enable_profiling:
        raise Unhonoured("the options ask for its profile")
    if options.optimized_model_filepath or _entry(options, "ep.context_enable") == "1":
        raise Unhonoured("the options ask it to write a model")


def _is_plain(request: Request) -> bool:
    is_cpu = request.providers is None or request.providers in ([], [CPU], (CPU,))
    return is_cpu and request.options is None and request.provider_options is None


def _fix_sizes(inputs: list[onnx.ValueInfoProto], probe: Any) -> bool:
    """Give the inputs the sizes that the options override. Say whether there were any."""
    shapes, is_changed = {each.name: each.shape for each in probe.get_inputs()}, False
    for each in inputs:
        for dim, size in zip(each.type.tensor_type.shape.dim, shapes[each.name], strict=False):
            is_open = not dim.HasField("dim_value") or dim.dim_value < 0
            if is_open and isinstance(size, int) and size >= 0:
                dim.dim_value, is_changed = size, True
    return is_changed


def _replace_constants(graph: onnx.GraphProto, weights: dict[str, Any], probe: Any) -> bool:
    """Put in the initializers that the options add. Say whether there were any."""
    tensors, is_changed = graph.initializer[:], False
    feeds = dict.fromkeys(each.name for each in probe.get_inputs())
    arrays = probe.run([each.name for each in tensors], feeds) if tensors else []
    for tensor, array in zip(tensors, arrays, strict=True):
        if array.shape == (0,) and array.dtype == np.float32:
            continue
        added, is_changed = onnx.numpy_helper.from_array(array, tensor.name), True
        if (added.dims, added.data_type) != (tensor.dims, tensor.data_type):
            raise Unhonoured(f"the options give {tensor.name} another shape or type")
        if tensor.data_location == tensor.EXTERNAL:
            weights[tensor.external_data[0].value] = added.raw_data
        else:
            tensor.CopyFrom(added)
    return is_changed


def apply_options(
    request: Request, stored: StoredModel, model: onnx.ModelProto
) -> tuple[StoredModel, dict[str, dict[str, str]]]:
    """Return the model as the options change it, and the options of each provider in use.

    Args:
        model: The stored model's skeleton, which is changed to match.
    """
    if _is_plain(request):
        return stored, {CPU: {}}
    inputs, weights = required_inputs(model.graph), dict(stored.weights)
    sketch = outline(inputs, [each.name for each in model.graph.initializer])
    arguments = request.options, request.providers, request.provider_options
    try:
        probe = real_session(sketch, *arguments, **request.keywords)
        if others := [name for name in probe.get_providers() if name not in _TAKE_NO_NODES]:
            raise Unhonoured(f"{others[0]} is asked for")
        if _fix_sizes(inputs, probe) | _replace_constants(model.graph, weights, probe):
            stored = stored._replace(skeleton=model.SerializeToString(), weights=weights)
    except Unhonoured:
        raise
    except Exception as error:  # its errors have no base of their own
        raise Unhonoured(f"the options cannot be applied without it: {error}") from None
    settings = probe.get_provider_options()
    return stored, {name: settings.get(name, {}) for name in probe.get_providers()}
