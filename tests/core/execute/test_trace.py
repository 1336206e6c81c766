"""`trace` records the calls of its own thread or task."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import opreg

DATA, GAIN = np.ones((2, 3)), np.ones(3)


def call():
    return opreg.invoke("Affine", DATA, GAIN)


def test_every_way_of_calling_is_recorded_once(rivals):
    with opreg.trace() as calls:
        call()
        opreg.nd.Affine(DATA, GAIN, out=np.zeros((2, 3)), accumulate=True)
        with opreg.trace() as inner:
            opreg.bind("Affine", gain=GAIN, backend="shy")(DATA)
        opreg.compare("Affine", DATA, GAIN)
    call()
    assert [(c.kernel, c.seconds) for c in calls] == [("usual.slow", 2)] * 2 + [("shy.fast", 1)]
    assert (calls[0].operator, calls[0].shapes) == ("Affine", ((2, 3), (3,)))
    assert list(inner) == calls[2:]
    profile = [" ".join(line.split()) for line in str(calls).splitlines()]
    assert profile[0] == "3 calls in 5.00 s"
    assert profile[2].startswith("Affine usual.slow 2 4.00 s 2.00 s 80%")


def test_backward_shows_the_operators_that_it_runs():
    ones = np.ones((1, 1, 1))
    with opreg.trace() as calls:
        opreg.backward("Convolution", ones, ones, ones, backend="numpy")
    assert {c.operator for c in calls} == {"ConvolutionBackwardData", "ConvolutionBackwardWeight"}


def test_a_kernels_own_calls_are_nested(rivals, offer):
    offer("a.wrapper", lambda problem: lambda *inputs: call())
    with opreg.trace() as calls:
        opreg.invoke("Affine", DATA, GAIN, backend="a")
    assert [(c.kernel, c.nested[0].kernel) for c in calls] == [("a.wrapper", "usual.slow")]


def test_a_trace_is_local_to_its_thread_and_task(rivals):
    async def traced(count, pool):
        with opreg.trace() as calls:
            for _ in range(count):
                call()
                await asyncio.sleep(0)
            pool.submit(call).result()
        return len(calls)

    async def both(pool):
        return await asyncio.gather(traced(2, pool), traced(3, pool))

    with ThreadPoolExecutor(1) as pool:
        # On a free-threaded Python, a thread that starts inside a block inherits it.
        pool.submit(call).result()
        assert asyncio.run(both(pool)) == [2, 3]
