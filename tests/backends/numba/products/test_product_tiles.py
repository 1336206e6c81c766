from numpy.testing import assert_allclose, assert_array_equal
from product_cases import attention_calls

import opreg
from opreg.testing import reference


def test_each_rows_attention_matches_the_reference_on_any_threads(cpu):
    # Each variant is compiled apart, so the rows share them out.
    dtype, mask, causal = {
        "avx512": ("float32", "boolean", True),
        "avx2": ("float32", "added", False),
        "neon": ("float64", "added", True),
        "default": ("float32", None, False),
    }[cpu.name]
    for inputs in attention_calls(dtype, mask):
        found = []
        for threads in (1, 3):
            with opreg.config(backend="row", num_threads=threads):
                found.append(opreg.nd.Attention(*inputs, causal=causal))
        expected = reference.attention(*inputs, causal=causal)
        assert_allclose(found[0], expected, 0, 3e-6 if dtype == "float32" else 1e-14)
        assert_array_equal(*found)
