import itertools
from contextlib import nullcontext

import numpy as np
import pytest
from onnx_models import floats
from onnx_peer import compared
from onnx_sessions import OPSET, build, checked, operators

import opreg
from opreg.interop.onnx import Session

pytestmark = pytest.mark.judged_by("onnx", "1.22")

X = floats(2, 8, 6, 4)
TRANSFORMS = [
    *("align_corners", "asymmetric", "half_pixel", "half_pixel_symmetric"),
    *("pytorch_half_pixel", "tf_crop_and_resize"),
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def in_both_orders(line, x=X, opset=OPSET, tolerance=0, **constants):
    """Check a node on both layouts and two sizes, and return the operators of its first run."""
    model = build(line, {"x": x}, opset=opset, **constants)
    for other in (channels_last(x), np.concatenate([x, x[::-1]], 2)):
        checked(model, {"x": other}, tolerance)
    return operators(checked(model, {"x": x}, tolerance))


def on_onnxruntime(model, feeds):
    onnxruntime = pytest.importorskip("onnxruntime")
    model.ir_version = 9
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0]


def scales(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("line", "constants", "calls"),
    [
        ("y = Concat<axis = 1>(x, x, x)", {}, ["Assemble"]),
        ("y = Tile(x, r)", {"r": [2, 1, 3, 2]}, ["Assemble"]),
        ("y = DepthToSpace<blocksize = 2>(x)", {}, ["Assemble"]),
        ('y = DepthToSpace<blocksize = 2, mode = "CRD">(x)', {}, ["Assemble"]),
        ("y = SpaceToDepth<blocksize = 2>(x)", {}, ["Assemble"]),
        ("y = Pad(x, p)", {"p": [0, 0, 1, 2, 0, 1, 3, 0]}, ["Assemble"]),
        ('y = Pad<mode = "reflect">(x, p)', {"p": [0, 0, 1, 2, 0, 1, 3, 0]}, ["Assemble"]),
        ('y = Resize(x, "", s)', {"s": scales(1, 1, 2, 3)}, ["Assemble"]),
        ('y = Resize<mode = "linear">(x, "", s)', {"s": scales(1, 1, 2, 2)}, ["Resample"] * 2),
        ("y = Gather<axis = 2>(x, i)", {"i": [5, 0, 1]}, ["Resample"]),
    ],
)
def test_a_node_takes_few_calls_and_keeps_the_layout(line, constants, calls):
    assert in_both_orders(line, tolerance=3e-6, **constants) == calls
    # This result needs no further copy only if the node left it channels-last.
    turned = build(f"{line}; z = Transpose<perm = [0, 2, 3, 1]>(y)", {"x": X}, "z", **constants)
    assert operators(checked(turned, {"x": channels_last(X)})) == calls


@pytest.mark.parametrize("count", [1, 2, 8, 9, 70])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_concat_takes_any_number_of_inputs(count, axis):
    parts = [np.take(X + n, range(n % 3), axis, mode="wrap") for n in range(1, count + 1)]
    feeds = {f"x{n}": channels_last(x) if n % 2 else x for n, x in enumerate(parts)}
    checked(build(f"y = Concat<axis = {axis}>({', '.join(feeds)})", feeds), feeds)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "int64"])
def test_data_of_any_dtype_is_moved(dtype):
    lines = """a = Pad(x, p); b = Concat<axis = 1>(a, a); c = Resize(b, "", s); d = Tile(c, r);
        y = Gather<axis = 3>(d, i)"""
    constants = {
        "p": [0, 0, 1, 1] * 2,
        "s": scales(1, 1, 1.5, 2),
        "r": [1, 1, 2, 1],
        "i": [4, 1, 2],
    }
    in_both_orders(lines, np.maximum(9 * X, 0).astype(dtype), **constants)


def test_sizes_are_joined_and_picked_without_a_step():
    lines = "s = Shape(x); a = Gather(s, i); t = Concat<axis = 0>(a, m); y = Reshape(x, t)"
    assert in_both_orders(lines, i=[3, 0, 1], m=[-1]) == ["Assemble"]


@pytest.mark.parametrize("repeats", [[1, 1, 1, 1], [3, 0, 1, 1], [1, 1, 1, 5]])
def test_tile(repeats):
    for x in (X, X[..., :1]):
        in_both_orders("y = Tile(x, r)", x, r=repeats)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(mode):
    random, line = np.random.default_rng(0), f'y = Pad<mode = "{mode}">(x, p, v, a)'
    for axes in ([0, 1, 2, 3], [-1], [2, 1], [2, 3]):
        most = [max(X.shape[axis] - 2, 1) for axis in axes] * 2
        least = [-1 if axis else 0 for axis in axes] + [0] * len(axes)
        for _ in range(3):
            pads = random.integers(least, np.add(most, 1))
            in_both_orders(line, p=pads, v=np.float32(7), a=axes)


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
@pytest.mark.parametrize("pads", [[2, 8, 3, 11], [0, 4000, 1, 5]])
def test_a_border_may_be_wider_than_the_data(mode, pads):
    x = floats(1, 3)
    model = build(f'y = Pad<mode = "{mode}">(x, p)', {"x": x}, p=pads)
    [y] = Session(model).run(None, {"x": x})
    np.testing.assert_array_equal(y, np.pad(x, np.reshape(pads, (2, 2)).T, mode))


def test_pads_that_crop_and_older_forms():
    in_both_orders("y = Pad(x, p)", p=[0, -1, 0, -1, 0, -2, 0, 0])
    in_both_orders("y = Pad(x, p, v)", p=[0, 0, 0, -5, 0, 0, 0, 3], v=np.float32(2))
    in_both_orders("y = Pad<pads = [0, 0, 1, 2, 0, 0, 3, 4], value = 1.5>(x)", opset=2)
    in_both_orders("y = Pad<paddings = [0, 0, 1, 2, 0, 0, 3, 4]>(x)", opset=1)


def test_the_fill_and_the_pads_may_be_fed():
    feeds = {"x": X, "p": np.arange(8), "v": np.array(3, np.float32)}
    assert operators(checked(build("y = Pad(x, p, v)", feeds), feeds)) == ["Assemble"]


@pytest.mark.parametrize("indices", [1, -1, [3, 2, 1], [[0, 1], [2, 3]], [2, 2, 2]])
def test_evenly_spaced_indices_are_a_view(indices):
    assert in_both_orders("y = Gather<axis = -1>(x, i)", i=indices) == ["Assemble"]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("axis", [0, 1, 3])
def test_indices_may_be_fed(axis, dtype):
    for indices, x in itertools.product((1, [[1, -2, 0], [0, 0, -1]], []), (X, channels_last(X))):
        feeds = {"x": x, "i": np.array(indices, dtype)}
        checked(build(f"y = Gather<axis = {axis}>(x, i)", feeds), feeds)


@pytest.mark.parametrize("index", [5, -6])
def test_each_run_checks_its_indices(index):
    table, good = floats(5, 3), np.array([4, -5])
    session = Session(build("j = Identity(i); y = Gather(t, j)", {"i": good}, t=table))
    for watching in (nullcontext, opreg.trace):
        np.testing.assert_array_equal(session.run(None, {"i": good})[0], table[good])
        message = f"Gather node 'y': the index {index} is out of"
        with watching(), pytest.raises(opreg.ShapeError, match=message):
            session.run(None, {"i": np.array([0, index])})


CROP = scales(0, 0, 0.1, -0.3, 1, 1, 0.85, 1.2)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    "method",
    [
        'mode = "linear"',
        'mode = "linear", antialias = 1',
        'mode = "cubic"',
        'mode = "cubic", cubic_coeff_a = -0.5, exclude_outside = 1',
        'mode = "cubic", antialias = 1, exclude_outside = 1',
    ],
)
def test_interpolation(transform, method):
    node = f"""y = Resize<{method}, coordinate_transformation_mode = "{transform}",
        extrapolation_value = 9.0>"""
    tolerance = 1e-5 if "cubic" in method else 3e-6  # the reference's cubic is in float32
    in_both_orders(f"{node}(x, r, s)", tolerance=tolerance, r=CROP, s=scales(1, 1, 0.6, 2.3))
    in_both_orders(f'{node}(x, r, "", s)', tolerance=tolerance, r=CROP, s=[2, 3, 13, 1])


@pytest.mark.parametrize("transform", [*TRANSFORMS, "tf_half_pixel_for_nn"])
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_the_nearest_pixel_is_the_one_that_onnxruntime_takes(transform, rounding):
    node = f"""y = Resize<coordinate_transformation_mode = "{transform}",
        nearest_mode = "{rounding}">"""
    feeds, opset = {"x": floats(1, 2, 10, 20)}, 11 if transform.endswith("_nn") else 19
    factors = [("s", scales(1, 1, *each)) for each in ((2, 3), (0.7, 0.6), (0.5, 1.3))]
    for inputs, s in [*factors, ("e, s", [1, 2, 6, 26]), ("e, s", [1, 2, 1, 7])]:
        model = build(f"{node}(x, r, {inputs})", feeds, opset=opset, r=CROP, s=s, e=scales())
        [y] = Session(model).run(None, feeds)
        np.testing.assert_array_equal(y, on_onnxruntime(model, feeds), strict=True)


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_resize_of_named_axes(policy):
    node = f'y = Resize<mode = "linear", axes = [-1, 2], keep_aspect_ratio_policy = "{policy}">'
    in_both_orders(f'{node}(x, "", "", s)', tolerance=3e-6, s=[7, 5])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("line", "opset", "factors"),
    [
        ('y = Upsample<mode = "{}", scales = [1.0, 1.0, 2.0, 1.5]>(x)', 7, ()),
        ('y = Upsample<mode = "{}">(x, s)', 9, (1, 1, 3, 2.5)),
        ('y = Resize<mode = "{}">(x, s)', 10, (1, 1, 0.6, 2.5)),
    ],
)
def test_older_opsets_resize_as_onnxruntime_does(line, opset, factors, mode):
    model = build(line.format(mode), {"x": X}, opset=opset, s=scales(*factors))
    [y] = Session(model).run(None, {"x": channels_last(X)})
    np.testing.assert_allclose(y, on_onnxruntime(model, {"x": X}), atol=1e-5)


def test_whole_numbers_are_interpolated_outside_the_registry():
    feeds = {"x": np.arange(8, dtype=np.uint8).reshape(2, 4)}
    model = build('y = Resize<mode = "linear">(x, "", s)', feeds, s=scales(2, 2))
    model.ir_version = 9
    session = compared(model, feeds)
    assert "no operator takes the dtype uint8" in str(session.explain(**feeds))


@pytest.mark.parametrize(
    ("line", "c", "message"),
    [
        ("y = Concat<axis = 1>(x, c)", floats(2, 8, 6, 5), "cannot join shapes"),
        ("y = Concat<axis = 1>(x, c)", X.astype(float), "cannot join float32 and float64"),
        ("y = Concat<axis = 4>(x, c)", X, "axis 4 is out of range"),
        ("y = Tile(x, c)", [1, 2], "do not fit"),
        ("y = DepthToSpace<blocksize = 3>(x)", 0, "8 channels do not fill"),
        ("y = SpaceToDepth<blocksize = 3>(x)", 0, "no whole blocks"),
        ("y = Pad(x, c)", [1, 1], "twice as many pads"),
        ("y = Pad(x, c)", [-3, *[0] * 7], "cut more than there is"),
        ('y = Pad<mode = "edge">(x, c)', [-2, 0, 0, 0, 1, 0, 0, 0], "nothing to repeat"),
        ('y = Pad<mode = "mirror">(x, c)', [0] * 8, "mode must be one of"),
        ("y = Gather(x, c)", [0, 2], "index 2 is out of range for an axis of size 2"),
        ('y = Resize(x, "", c)', scales(1, 1, 0, 2), "positive scales"),
        ('y = Resize(x, "", c)', scales(), "either scales or sizes"),
        ('y = Resize(x, "", c)', scales(1, 1, 1, 1e30), "cannot resize shape"),
        ('y = Resize(x, "", "", c)', [1, 1, -1, 2], "none negative"),
    ],
)
def test_a_wrong_node_is_named(line, c, message):
    with pytest.raises(opreg.OpregError, match=f"node 'y': .*{message}"):
        Session(build(line, {"x": X}, c=c)).run(None, {"x": X})
