"""Threads, processes and memory, on the compiled kernels."""

import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conv_cases import random_arrays
from processes import assert_quiet_success, finish, run, start
from registering import registered

import opreg

DATA, WEIGHT = random_arrays((1, 32, 30, 30), (32, 32, 3, 3))


@pytest.fixture
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def run_together(*tasks):
    gate = threading.Barrier(len(tasks))
    with ThreadPoolExecutor(len(tasks)) as pool:
        futures = [pool.submit(lambda task=task: (gate.wait(), task())[1]) for task in tasks]
        return [future.result(timeout=120) for future in futures]


def reregister():
    """Outdate every plan, and change no choice."""
    for _ in range(10):
        with registered():
            pass


@pytest.mark.usefixtures("eager_switching")
def test_eight_threads_share_a_bound_operator_while_others_change_everything_else():
    with opreg.config(num_threads=3):
        shared = opreg.bind("Convolution", weight=WEIGHT, pad=1)

    def invoke():
        with opreg.config(num_threads=2, accuracy="strict"):
            return opreg.invoke("Convolution", DATA, WEIGHT)

    def bind_and_release():
        with opreg.bind("Convolution", weight=WEIGHT, stride=2) as own:
            return own(DATA)

    def repeated(call):
        expected = call()
        return lambda: all(np.array_equal(call(), expected) for _ in range(25))

    calls = [lambda: shared(DATA)] * 8 + [invoke, invoke, bind_and_release]
    *outcomes, _ = run_together(*map(repeated, calls), reregister)
    assert all(outcomes)


@pytest.mark.usefixtures("eager_switching")
def test_a_release_amid_calls_lets_each_finish_or_refuses_it():
    for _ in range(10):
        conv, started = opreg.bind("Convolution", weight=WEIGHT), threading.Event()
        expected = conv(DATA)

        def call_until_refused(conv=conv, expected=expected, started=started):
            while True:
                try:
                    assert np.array_equal(conv(DATA), expected)
                except opreg.OpregError as error:
                    return str(error)
                started.set()

        def release(conv=conv, started=started):
            started.wait()
            conv.release()
            np.full(4 * WEIGHT.size, np.nan, np.float32)  # takes over any memory that was freed

        *refusals, _ = run_together(*[call_until_refused] * 4, release)
        assert all("released" in refusal for refusal in refusals)


@pytest.mark.usefixtures("eager_switching")
def test_an_op_is_never_used_after_its_release():
    faults = []

    class Watched(opreg.Op):
        is_released = False

        def compute(self, out, data, weight):
            out.fill(0)
            faults.extend([self] * self.is_released)

        def release(self):
            self.is_released = True
            released.append(True)

    def call():
        for _ in range(200):
            opreg.invoke("Convolution", DATA, WEIGHT, backend="watched")

    released = []
    with registered(opreg.Kernel("watched.op", "Convolution", lambda _: Watched(), priority=-1)):
        run_together(call, call, call, reregister)
    assert released
    assert not faults


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods()[:2])
def test_a_child_works_after_the_parent_has_used_the_pool(tmp_path, method):
    script = tmp_path / "parent.py"
    script.write_text("""
import multiprocessing, sys, threading, numpy as np, opreg

def child(conv, data):
    result = conv(data)
    assert any(thread.name.startswith("opreg-") for thread in threading.enumerate())
    return result

if __name__ == "__main__":
    data, weight = np.random.rand(1, 32, 30, 30), np.random.rand(32, 32, 3, 3)
    conv = opreg.bind("Convolution", weight=weight)
    expected = child(conv, data)
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        assert np.array_equal(pool.apply(child, (conv, data)), expected)
    assert np.array_equal(conv(data), expected)
""")
    assert_quiet_success(run(script, method, OPREG_NUM_THREADS=2, PYTHONWARNINGS="always"))


def test_a_used_bound_operator_pickles_without_its_packed_weights():
    conv = opreg.bind("Convolution", weight=WEIGHT, pad="same", activation="relu")
    expected, stored = conv(DATA), pickle.dumps(conv)
    assert len(stored) < WEIGHT.nbytes + 1000
    np.testing.assert_array_equal(pickle.loads(stored)(DATA), expected)


def test_release_gives_back_the_packed_weights_and_the_scratch(weights_on_the_heap):
    data, weight = random_arrays((1, 256, 14, 14), (256, 256, 3, 3))
    with opreg.bind("Convolution", weight=weight) as compiling:
        compiling(data)
    tracemalloc.start()
    try:
        conv = opreg.bind("Convolution", weight=weight)
        conv(data)
        held = tracemalloc.get_traced_memory()[0]
        gc.disable()  # a release must not wait for the collector
        conv.release()
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        gc.enable()
        tracemalloc.stop()
    assert held > 2 * weight.nbytes
    assert kept < 100_000


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
@pytest.mark.parametrize(
    "call",
    [
        '"Convolution", data, np.ones((8, 8, 400, 400), "f")',
        '"ConvolutionBackwardWeight", data[..., 399:, 399:], data, kernel=400',
    ],
)
def test_ctrl_c_ends_a_long_call_and_the_next_one_works(call):
    # The call would outlast the wait for the process, so it must be interrupted.
    script = f"""
        import signal, numpy as np, opreg
        from opreg_numba._runtime import threads
        signal.signal(signal.SIGINT, signal.default_int_handler)
        data, wake = np.ones((1, 8, 3000, 3000), "f"), threads.wake
        threads.wake = lambda count: (wake(count), print(flush=True))
        try:
            opreg.invoke({call}, workspace=1000, backend="numba.direct")
        except KeyboardInterrupt:
            result = opreg.invoke("Convolution", data[..., :99, :99], data[..., :3, :3])
            print("then", np.unique(result.round()))
    """
    process = start(script, OPREG_NUM_THREADS=2)
    for _ in range(3):  # a line for each slice of the work, so by now it is under way
        process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert "then [72.]" in finish(process).stdout
