"""The 8-bit kernels: every dot instruction's logic on this machine, and its code for its own."""

import itertools

import llvmlite.binding as llvm
import numpy as np
import pytest

import opreg
import opreg.testing
from opreg.testing import reference
from opreg_numba._micro.gather_tile import TileVariant, multiply
from opreg_numba._select.kernels import kernels_for
from opreg_numba._target.cpu import CPUS
from opreg_numba._target.dots import PLAIN_PAIRS
from opreg_numba._target.types import INT32, UINT8, Types, Vectors

NAME = "QuantizedConvolution"
INSTRUCTIONS = [(cpu, dot) for cpu in CPUS for dot in cpu.dots if dot.intrinsic]
# A kernel that fails to compile only warns, and another one then gives the right result.
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
PAIRINGS = list(itertools.product((np.uint8, np.int8), repeat=2))


def label(row):
    return f"{row[0].name}-{row[1].name}"


@pytest.fixture(params=[*INSTRUCTIONS, (CPUS[-1], PLAIN_PAIRS)], ids=label, scope="module")
def row(request):
    """Register the kernels for a twin of each instruction in turn, as the backend "row"."""
    cpu, dot = request.param
    # Low tiles have the same logic, and far less code to compile.
    cpu = cpu._replace(dots=(dot.emulated(), PLAIN_PAIRS), gather_tiles=((2, 3), (2, 1)))

    class Plugin:
        @opreg.hookimpl
        def opreg_kernels(self):
            return kernels_for(cpu, "row")

    opreg.register(plugin := Plugin())
    yield cpu
    opreg.unregister(plugin)


def layer(data, weight, data_dtype=np.uint8, weight_dtype=np.int8):
    """Draw operands with scales that are powers of two, so that the result must be exact."""
    random = np.random.default_rng(0)
    low, weight_low = np.iinfo(data_dtype).min, np.iinfo(weight_dtype).min
    return {
        "data": random.integers(low, low + 256, data, data_dtype),
        "data_scale": 1 / 32,
        "data_zero_point": data_dtype(low + 117),
        "weight": random.integers(weight_low, weight_low + 256, weight, weight_dtype),
        "weight_scale": 2.0 ** random.integers(-10, -7, weight[0]),
        "weight_zero_point": weight_dtype(weight_low + 128),
        "output_scale": 1 / 8,
        "output_zero_point": data_dtype(low + 101),
        "bias": random.integers(-9000, 9000, weight[0], np.int32),
    }


def check(kernel, given, **params):
    params = {"layout": "channels_last"} | params
    result = opreg.invoke(NAME, **given, **params, backend=kernel)
    expected = reference.quantized_convolution(**given, **params)
    np.testing.assert_array_equal(result, expected, str(params), strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_dense_layers_around_a_word_and_a_panel(row, dtype):
    width = 3 * row.vector_bytes // 4
    for channels, filters in [(1, 2), (3, width), (4, width - 1), (5, 2 * width), (8, width)]:
        check("row.direct", layer((2, 5, 6, channels), (filters, 3, 3, channels), dtype), pad=1)
        check("row.direct", layer((1, 1, 7, channels), (filters, 1, 1, channels), dtype))
    given = layer((1, 4, 5, 6), (4, 3, 3, 3), dtype)
    check("row.direct", given, num_group=2, data_dilate=(2, 4), pad=2)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_depthwise_layers_around_a_word_and_a_vector(row, dtype):
    lanes = row.vector_bytes // 4
    windows = [(1, {}), (3, {"stride": 2}), (4, {}), (5, {"data_dilate": 2}), (3, {"dilate": 2})]
    for channels, (taps, window) in itertools.product((lanes - 1, 2 * lanes, lanes + 1), windows):
        given = layer((2, 5, 9, channels), (channels, 3, taps, 1), dtype)
        check("row.depthwise", given, num_group=0, pad=1, **window)


@pytest.mark.parametrize(
    ("kernel", "window", "dtype"),
    [((3, 3), {"stride": 2}, np.uint8), ((5, 9), {}, np.int8), ((4, 2), {"dilate": 2}, np.uint8)],
)
def test_strips_inside_and_at_the_edges(row, kernel, window, dtype):
    lanes = row.vector_bytes // 4
    for channels in (lanes, 2 * lanes + 1):
        given = layer((2, 6, 47, channels), (channels, *kernel, 1), dtype)
        check("row.strips", given, num_group=0, pad=2, **window)


@pytest.mark.parametrize(("data_dtype", "weight_dtype"), PAIRINGS)
def test_the_largest_products_do_not_saturate(data_dtype, weight_dtype):
    x, w = np.iinfo(data_dtype), np.iinfo(weight_dtype)
    for ends, zero in itertools.product(
        [(x.min, x.max), (x.max, x.min)], (w.min, w.min + 128, w.max)
    ):
        given = layer((1, 1, 2, 200), (2, 1, 1, 200), data_dtype, weight_dtype)
        given["data"][...], given["weight"].T[...] = ends[0], [w.min, w.max]
        given |= {"data_zero_point": data_dtype(ends[1]), "weight_zero_point": weight_dtype(zero)}
        # The bias takes away all of the sum but 7, so that an error of one shows.
        sums = 200 * (ends[0] - ends[1]) * (np.array([w.min, w.max]) - zero)
        given |= {"bias": np.int32(7 - sums), "weight_scale": 4.0}
        result = opreg.invoke(NAME, **given, layout="channels_last", backend="numba")
        assert (result == given["output_zero_point"] + 7).all()


def test_a_bias_near_the_limit_does_not_wrap_around():
    given = layer((1, 3, 3, 8), (2, 1, 1, 8))
    check("numba", given | {"bias": np.int32([2**31 - 1, -(2**31)]), "weight_scale": 2.0**-23})


def test_a_bound_weight_follows_the_scales_and_zero_points_of_each_call():
    given = layer((1, 6, 6, 8), (5, 3, 3, 8))
    bound = opreg.bind(NAME, weight=given.pop("weight"), pad=1, layout="NHWC", backend="numba")
    weight = layer((1, 6, 6, 8), (5, 3, 3, 8))["weight"]
    for zero in (0, 5, 0):
        given |= {"weight_zero_point": np.int8(zero), "data_zero_point": np.uint8(120 + zero)}
        expected = reference.quantized_convolution(
            **given, weight=weight, pad=1, layout="channels_last"
        )
        np.testing.assert_array_equal(bound(**given), expected)


@pytest.mark.parametrize(("data_dtype", "weight_dtype"), PAIRINGS[1:3])
def test_a_plain_convolution_of_bytes_is_exact(data_dtype, weight_dtype):
    given = layer((2, 70, 5, 5), (9, 70, 3, 3), data_dtype, weight_dtype)
    arrays = given["data"], given["weight"], given["bias"].astype(np.int64) << 30
    expected = reference.convolution(*arrays, pad=1, activation="relu")
    bound = opreg.bind("Convolution", weight=arrays[1], bias=arrays[2], pad=1, activation="relu")
    for result in (bound(arrays[0]), opreg.nd.Convolution(*arrays, pad=1, activation="relu")):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_this_machines_kernels_conform():
    for operator in (NAME, "_IntegerConvolution"):
        opreg.testing.check("numba", operator=operator, cases=3)


@pytest.mark.parametrize("instruction", INSTRUCTIONS, ids=label)
def test_each_instruction_is_in_the_code_for_its_cpu(instruction):
    cpu, dot = instruction
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple = ("aarch64" if "aarch64" in dot.intrinsic else "x86_64") + "-unknown-linux-gnu"
    try:
        target = llvm.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"this LLVM has no code generator for {triple}")
    machine = target.create_target_machine(features=",".join(f"+{each}" for each in dot.needs))
    vectors = Vectors(Types(dot.source, INT32, INT32, UINT8, dot), cpu.vector_bytes // 4)
    module = llvm.parse_assembly(str(multiply._module("tile", TileVariant(vectors, 1, 1))))
    module.triple = triple
    register = {64: "%zmm", 32: "%ymm", 16: ".4s"}[cpu.vector_bytes]
    lines = machine.emit_assembly(module).splitlines()
    assert any(dot.name in line and register in line for line in lines)
