"""A bound operator gives what a fresh one gives, whatever sizes it has run before."""

import itertools
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from conv_cases import BACKWARD_DATA, BACKWARD_WEIGHT, channels_last, random_arrays

import opreg


def outcome(call, *arrays, **named):
    with suppress(opreg.ShapeError, opreg.NoKernelError):
        result = call(*arrays, **named)
        return result.shape, result.tobytes()


def check_sequence(operator, constants, params, calls, kernels=None):
    """Run the calls in turn on one bound operator for each kernel. Return how many ran."""
    ran = 0
    for kernel in kernels or [None, *(each.name for each in opreg.kernels(operator))]:
        bind = partial(opreg.bind, operator, backend=kernel, **constants, **params)
        veteran = bind()
        for given in calls:
            fresh = outcome(bind(), **given)
            shapes = {name: array.shape for name, array in (constants | given).items()}
            assert outcome(veteran, **given) == fresh, f"{kernel} on {shapes}, {params}"
            ran += fresh is not None
    return ran


def drawn_sequence(operator, seed, dtype="float32"):
    """Draw a layer, and data of several sizes, in which many axes have one element or none."""
    random = np.random.default_rng([seed, *operator.encode()])

    def pick(*options):
        return options[random.integers(len(options))]

    rank, groups = pick(1, 2, 2, 2, 3), pick(1, 1, 1, 2, 16)
    channels, filters = (1, 1) if groups == 16 else (pick(1, 3, 9), pick(1, 3, 9))
    kernel, stride = ([pick(*each) for _ in range(rank)] for each in ((1, 2, 3, 3), (1, 1, 2)))
    params = {
        "stride": stride,
        "num_group": groups,
        "pad": pick(0, 0, [(0, 1)] * rank, "same_upper"),
    }
    params |= {"dilate": pick(1, 1, 1, 2), "layout": pick("channels_first", "channels_last")}
    is_transposed = operator in ("Deconvolution", BACKWARD_DATA)
    if operator == BACKWARD_DATA and params["pad"] == "same_upper":
        params["pad"] = 0  # it would need the data's shape
    if operator != "Deconvolution":
        params["data_dilate"] = pick(1, 1, 1, 2)

    def array(*shape):
        (values,) = random_arrays(shape, dtype=dtype, seed=random.integers(1000))
        return channels_last(values) if params["layout"] == "channels_last" else values

    sizes = [[pick(0, *[1] * 5, 2, 3, 7, 12, 12, 40 // rank) for _ in kernel] for _ in range(8)]
    if not is_transposed and params["pad"] == 0:  # there the output has those sizes
        sizes = np.add(sizes, np.subtract(kernel, 1) * params["dilate"]).tolist()
    depth = groups * (filters if is_transposed else channels)
    images = [array(pick(0, *[1] * 6, 2), depth, *size) for size in sizes]
    constants = {"weight": array(groups * filters, channels, *kernel)}
    name = "grad" if operator == BACKWARD_DATA else "data"
    return constants, params, [{name: image} for image in images]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("operator", ["Convolution", "Deconvolution", BACKWARD_DATA])
def test_drawn_sizes_on_every_kernel(operator, seed):
    assert check_sequence(operator, *drawn_sequence(operator, seed))


@pytest.mark.parametrize("operator", ["Deconvolution", BACKWARD_DATA])
def test_an_axis_of_one_beside_a_longer_one_on_every_kernel(operator):
    """The kernels give a lone element's axis another form, and so its taps another order."""
    sizes = [(12, 12), (1, 12), (12, 1), (1, 1)]
    weight, *images = random_arrays((8, 8, 3, 3), *((1, 8, *size) for size in sizes))
    calls = [{"grad" if operator == BACKWARD_DATA else "data": image} for image in images]
    for order in (calls, calls[::-1]):
        assert check_sequence(operator, {"weight": weight}, {}, order)


@pytest.mark.parametrize("dtype", ["float16", "complex64", "int64", "uint8"])
def test_other_dtypes(dtype):
    for operator, seed in itertools.product(["Convolution", "Deconvolution"], range(2)):
        names = [each.name for each in opreg.kernels(operator) if each.backend == "via"]
        assert check_sequence(operator, *drawn_sequence(operator, seed, dtype), [None, *names])


def test_an_8_bit_layer():
    one, zero = np.float32(1), np.int8(1)
    scales = {"data_scale": one, "weight_scale": one, "output_scale": 4 * one}
    zeros = {f"{name}_zero_point": zero for name in ("data", "weight", "output")}
    for seed in range(3):
        constants, params, calls = drawn_sequence("Convolution", seed, "int8")
        assert check_sequence("QuantizedConvolution", constants | scales | zeros, params, calls)


@pytest.mark.parametrize("kernel", [None, "scipy.fft", "numpy.im2col"])
def test_bound_data_under_other_sizes_of_the_other_factor(kernel):
    x, *others = random_arrays((1, 2, 9, 9), (3, 2, 3, 3), (3, 2, 1, 4), (1, 2, 9, 9))
    calls = [{"weight": weight} for weight in others]
    assert check_sequence("Convolution", {"data": x}, {"pad": "same_upper"}, calls, [kernel])
    calls = [{"grad": grad} for grad in random_arrays((1, 3, 4, 4), (1, 1, 4, 4))]
    assert check_sequence(BACKWARD_WEIGHT, {"data": x}, {"kernel": 3, "stride": 2}, calls, [kernel])
