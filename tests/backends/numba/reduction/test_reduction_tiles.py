import pytest
from axis_cases import calls
from numpy.testing import assert_allclose

import opreg
import opreg.testing


def test_each_row_matches_numpy(cpu):
    # Each variant is compiled apart, so the rows share them out.
    variant = {
        "avx512": ("max", False, True, "float32"),
        "avx2": ("mean", False, False, "float32"),
        "neon": ("sum_square", True, True, "float64"),
        "default": ("min", True, False, "float32"),
    }[cpu.name]
    tolerance = 3e-6 if "float32" in variant else 1e-13
    for operator, inputs, params in calls(*variant):
        expected = opreg.invoke(operator, *inputs, backend="numpy", **params)
        with opreg.config(backend="row", num_threads=2):
            found = opreg.invoke(operator, *inputs, **params)
        assert_allclose(found, expected, tolerance, tolerance, err_msg=f"{operator} {found.shape}")


@pytest.mark.parametrize("operator", ["Reduce", "Softmax", "LayerNorm", "Normalize"])
def test_the_kernels_conform(operator):
    opreg.testing.check("numba", operator=operator, cases=8)
