"""What the tests of the Numba backend's tiles share."""

import numpy as np
from conv_cases import assert_close, channels_last, random_arrays

import opreg
from opreg.testing import reference

LAYOUTS = ("channels_first", "channels_last")
REFERENCES = {
    "Deconvolution": reference.deconvolution,
    "ConvolutionBackwardWeight": reference.convolution_backward_weight,
    "Adder": reference.adder,
}


def around(*sizes):
    return sorted({size + step for size in sizes for step in (-1, 0, 1)} - {0})


def small_integers(*shapes, dtype="float32", layout="channels_first"):
    """Operands whose direct sums are exact, so that one wrong term shows."""
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-4, 5, shape).astype(dtype) for shape in shapes]
    if layout == "channels_last":
        return [np.moveaxis(a, 1, -1).copy() if a.ndim > 1 else a for a in arrays]
    return arrays


def operands_for(kernel, *shapes, dtype, layout):
    """A transform would leave small integers to the direct kernel."""
    if "winograd" not in kernel:
        return small_integers(*shapes, dtype=dtype, layout=layout)
    arrays = random_arrays(*shapes, dtype=dtype)
    return list(map(channels_last, arrays)) if layout == "channels_last" else arrays


def check_convolution(kernel, dtype, data, weight, **params):
    for layout in LAYOUTS:
        arrays = operands_for(kernel, data, weight, weight[:1], dtype=dtype, layout=layout)
        result = opreg.invoke("Convolution", *arrays, layout=layout, backend=kernel, **params)
        expected = reference.convolution(*arrays, layout=layout, **params)
        label = f"{data} by {weight}, {layout}, {params}"
        if "winograd" in kernel:
            assert_close(result, expected, label)
        else:
            np.testing.assert_array_equal(result, expected, label)


def check_operator(operator, kernel, dtype, /, *shapes, **params):
    for layout in LAYOUTS:
        arrays = operands_for(kernel, *shapes, dtype=dtype, layout=layout)
        normal = opreg.infer(operator, *arrays, layout=layout, **params).params
        result = opreg.invoke(operator, *arrays, backend=kernel, **normal)
        expected, label = REFERENCES[operator](*arrays, **normal), f"{shapes}, {normal}"
        if "winograd" in kernel:
            assert_close(result, expected, label)
        else:
            np.testing.assert_array_equal(result, expected, label)
