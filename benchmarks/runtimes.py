"""How each runtime runs an ONNX model whose one input is "data".

This imports nothing but NumPy ahead of time, so that a runtime's start-up and memory are its own.
As a program, it takes a runtime, a model and an input, saves the result, and prints its peak memory
in bytes.
"""

import functools
import os
import sys
from collections.abc import Callable, Sequence

import numpy as np

OPREG, ONNX_RUNTIME, OPENVINO = "opreg", "ONNX Runtime", "OpenVINO"

Model = bytes | str  # a file's content, or its path
_Call = Callable[[], Sequence[np.ndarray]]


def _threads() -> int:
    return int(os.environ["OMP_NUM_THREADS"])


def opreg_model(model: Model, data: np.ndarray) -> _Call:
    from opreg.interop.onnx import Session

    return functools.partial(Session(model).run, None, {"data": data})


def onnx_runtime_session(model: Model):
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = _threads()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def onnx_runtime_model(model: Model, data: np.ndarray) -> _Call:
    return functools.partial(onnx_runtime_session(model).run, None, {"data": data})


def openvino_model(model: Model, data: np.ndarray) -> _Call:
    sys.modules["openvino_telemetry"] = None  # making this import fail turns telemetry off
    import openvino

    core = openvino.Core()
    # By default OpenVINO computes in bfloat16 on a processor that supports it.
    config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": _threads()}
    source = model if isinstance(model, str) else core.read_model(model, b"")
    request = core.compile_model(source, "CPU", config).create_infer_request()
    return lambda: [request.infer([data], share_inputs=True, share_outputs=True)[0]]


RUNTIMES = {OPREG: opreg_model, ONNX_RUNTIME: onnx_runtime_model, OPENVINO: openvino_model}


def _peak_bytes() -> int:
    # On Linux, `getrusage` would count the peak of the process that started this one.
    if sys.platform == "linux":
        with open("/proc/self/status") as status:
            return 1024 * next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    runtime, model_file, data_file, result_file = sys.argv[1:]
    (result,) = RUNTIMES[runtime](model_file, np.load(data_file))()
    print(_peak_bytes(), flush=True)
    np.save(result_file, result)
