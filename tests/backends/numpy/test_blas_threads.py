"""The NumPy backend holds BLAS to `num_threads`, and then gives it its threads back."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from conv_cases import GRADIENTS, Case, as_operator, assert_case, random_arrays
from threadpoolctl import ThreadpoolController

import opreg
from opreg_numpy._convolution import products


@pytest.fixture
def blas_threads():
    """Give BLAS four threads, and return a function that reads its lowest limit."""
    blas = ThreadpoolController().select(user_api="blas")
    if not blas.info():
        pytest.skip("this BLAS has no limit that threadpoolctl can set")
    with ThreadPoolExecutor(1) as pool:  # a thread that ends leaves the limit for any other to set
        limiter = pool.submit(blas.limit, limits=4).result()
    yield lambda: min(library["num_threads"] for library in blas.info())
    with limiter:
        pass  # leaving restores the limit


@pytest.mark.usefixtures("blas_threads")
@pytest.mark.parametrize("operator", ["Convolution", "Deconvolution", *GRADIENTS])
def test_products_on_several_threads_are_right_and_repeatable(operator):
    case = as_operator(Case(random_arrays((1, 64, 300), (64, 64, 3)), {}), operator)
    with opreg.config(num_threads=4, backend="numpy"):
        first, second = (opreg.invoke(operator, *case.arrays, **case.params) for _ in range(2))
    assert_case(case, [("numpy", first)])
    assert first.tobytes() == second.tobytes()


def _convolve(threads, size):
    with opreg.config(num_threads=threads, backend="numpy"):
        opreg.invoke("Convolution", *random_arrays((1, size, size), (size, size, 1)))


def _before_each_product(monkeypatch, action):
    def product(left, right):
        action()
        return left @ right

    monkeypatch.setattr(products, "product", product)


@pytest.mark.parametrize(("threads", "size", "during"), [(1, 128, 1), (9, 128, 4), (1, 8, 4)])
def test_blas_is_lowered_only_around_large_products(
    blas_threads, monkeypatch, threads, size, during
):
    seen = []
    _before_each_product(monkeypatch, lambda: seen.append(blas_threads()))
    _convolve(threads, size)
    assert (seen, blas_threads()) == ([during], 4)


def test_blas_is_restored_when_the_first_call_to_start_is_the_first_to_end(
    blas_threads, monkeypatch
):
    gates = [(threading.Event(), threading.Event()) for _ in range(2)]
    unused = iter(gates)

    def pause():
        arrived, released = next(unused)
        arrived.set()
        released.wait(60)

    _before_each_product(monkeypatch, pause)
    calls, seen = [], []
    with ThreadPoolExecutor(2) as pool:
        for threads, (arrived, _) in zip((1, 2), gates, strict=True):
            calls.append(pool.submit(_convolve, threads, 128))
            arrived.wait(60)
        for call, (_, released) in zip(calls, gates, strict=True):
            seen.append(blas_threads())
            released.set()
            call.result()
    assert [*seen, blas_threads()] == [1, 4, 4]
