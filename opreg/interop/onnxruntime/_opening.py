"""Decides whether opreg or ONNX Runtime gets a model."""

from typing import Any

import onnx

from opreg import OpregError, config
from opreg.interop.onnx._reading import read_model
from opreg.interop.onnxruntime._options import Unhonoured, apply_options, check_request
from opreg.interop.onnxruntime._request import Request
from opreg.interop.onnxruntime._serving import OnOpreg

_MAX_THREADS = 1024


def _on_opreg(request: Request) -> OnOpreg:
    check_request(request)
    stored = read_model(request.model)
    model = onnx.load_model_from_string(stored.skeleton)
    if any(each.type.HasField("sparse_tensor_type") for each in model.graph.input):
        raise Unhonoured("the model takes a sparse tensor")
    stored, providers = apply_options(request, stored, model)
    threads = min(request.options.intra_op_num_threads if request.options else 0, _MAX_THREADS)
    with config(num_threads=threads if threads > 0 else None):
        return OnOpreg(request, stored, model, providers)


def open_engine(request: Request) -> Any:
    """Return an `OnOpreg`, or else ONNX Runtime's session.

    So a model or an option that neither takes gets ONNX Runtime's own exception.
    """
    try:
        return _on_opreg(request)
    except Unhonoured as error:
        reason = str(error)
    except OpregError as error:
        reason = f"opreg refuses it: {error}"
    try:
        session = request.on_runtime()
    except OpregError as error:  # it is not installed
        error.add_note(f"It is needed since {reason}")
        raise
    request.log_handover("the whole session", reason)
    return session
