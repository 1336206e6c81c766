"""How each runtime loads and runs an ONNX model.

This imports nothing but NumPy ahead of time, so that a runtime's start-up and memory are its own.
As a program, it serves a stream of requests. It prints an empty line at the first result, and then
a request's seconds at new sizes and at known ones, and its peak memory in bytes.
"""

import functools
import os
import pickle
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np

OPREG, ONNX_RUNTIME, OPENVINO = "opreg", "ONNX Runtime", "OpenVINO"

Model = bytes | str  # a file's content, or its path
Feeds = dict[str, np.ndarray]
_Run = Callable[[Feeds], Sequence[np.ndarray]]


def _threads() -> int:
    return int(os.environ["OMP_NUM_THREADS"])


def _on_opreg(model: Model) -> _Run:
    from opreg.interop.onnx import Session

    return functools.partial(Session(model).run, None)


def _on_onnx_runtime(model: Model) -> _Run:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = _threads()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return functools.partial(session.run, None)


def _on_openvino(model: Model) -> _Run:
    sys.modules["openvino_telemetry"] = None  # making this import fail turns telemetry off
    import openvino

    core = openvino.Core()
    # By default OpenVINO computes in bfloat16 on a processor that supports it.
    config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": _threads()}
    source = model if isinstance(model, str) else core.read_model(model, b"")
    request = core.compile_model(source, "CPU", config).create_infer_request()
    return lambda feeds: [request.infer(feeds, share_inputs=True, share_outputs=True)[0]]


RUNTIMES = {OPREG: _on_opreg, ONNX_RUNTIME: _on_onnx_runtime, OPENVINO: _on_openvino}


def prepare(runtime: str, model: Model, feeds: Feeds) -> Callable[[], Sequence[np.ndarray]]:
    return functools.partial(RUNTIMES[runtime](model), feeds)


def run_once(runtime: str, model: Model, feeds: Feeds) -> Sequence[np.ndarray]:
    return RUNTIMES[runtime](model)(feeds)


def _peak_bytes() -> int:
    # On Linux, `getrusage` would count the peak of the process that started this one.
    if sys.platform == "linux":
        with open("/proc/self/status") as status:
            return 1024 * next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _serve(runtime: str, model_file: str, stream_file: str, result_file: str) -> None:
    with open(stream_file, "rb") as file:
        first, second, *timed = pickle.load(file)
    run, figures = RUNTIMES[runtime](model_file), []
    result = run(first)[0]
    print(flush=True)
    np.save(result_file, result)
    run(second)
    for _ in range(2):
        start = time.perf_counter()
        for feeds in timed:
            run(feeds)
        figures.append((time.perf_counter() - start) / len(timed))
    print([*figures, _peak_bytes()])


if __name__ == "__main__":
    _serve(*sys.argv[1:])
