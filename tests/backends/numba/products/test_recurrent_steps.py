import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from recurrent_cases import layer, recurrent_calls

import opreg
from opreg.testing import reference


def on_any_threads(backend, inputs, params, tolerance):
    found = []
    for threads in (1, 3):
        with opreg.config(backend=backend, num_threads=threads):
            found.append(opreg.nd.Recurrent(*inputs, **params))
    for one, other, wanted in zip(*found, reference.recurrent(*inputs, **params), strict=True):
        assert_allclose(one, wanted, 0, tolerance)
        assert_array_equal(one, other)


def test_each_row_matches_the_reference_on_any_threads(cpu):
    # Each kind is compiled apart, so the rows share them out.
    kind = {"avx2": 0, "avx512": 1, "neon": 2, "default": 3}[cpu.name]
    dtype = "float64" if cpu.name == "neon" else "float32"
    for inputs, params in recurrent_calls(dtype, [kind]):
        on_any_threads("row", inputs, params, 2e-6 if dtype == "float32" else 1e-14)


def test_large_weights_are_packed_for_one_step_only_if_they_are_bound():
    def chosen(length, **options):
        shapes = (length, 1, 256), (1, 1024, 256), (1, 1024, 256)
        return opreg.explain("Recurrent", *shapes, **options).chosen

    assert chosen(1) == "numpy.recurrent"
    assert chosen(50) == chosen(1, constants=["weight", "recurrence"]) == "numba.recurrent"


@pytest.mark.parametrize(("mode", "gates", "batch"), [("lstm", 4, 1), ("gru", 3, 5)])
def test_threads_that_share_each_product_give_the_same(mode, gates, batch):
    inputs = layer(np.random.default_rng(0), gates, (12, batch, 30, 210))[:6]
    on_any_threads("numba", inputs, {"mode": mode}, 2e-6)
