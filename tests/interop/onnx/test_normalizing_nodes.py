import itertools
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx_models import floats
from onnx_sessions import OPSET, build, checked, operators, traced

import opreg
import opreg.testing
from opreg import when
from opreg.interop.onnx import Session

X = floats(2, 6, 6, 6)
VECTORS = dict(zip("gbmv", np.abs(floats(4, 6)) + 0.5, strict=True))
NUMBERS = {"eps": np.float32(1e-3), "one": np.float32(1), "two": np.float32(2)}
NORMS = {"LayerNorm", "Normalize"}
CENTRED = "m = ReduceMean(x, axes); d = Sub(x, m); "
DEVIATION = "q = Pow(d, two); v = ReduceMean(q, axes); e = Add(v, eps); r = Sqrt(e); "
LAYER_NORM = CENTRED + DEVIATION + "n = Div(d, r); s = Mul(n, g); y = Add(s, b)"
RMS = "q = Mul(x, x); v = ReduceMean(q, axes); e = Add(eps, v); r = Sqrt(e); "
GROUP_NORM = (
    "f = Reshape(x, split); i = InstanceNormalization(f, ones, zeros); size = Shape(x); "
    "n = Reshape(i, size); s = Mul(n, g); y = Add(s, b)"
)


def channels_last(lines):
    """Let nodes from x to y read a channels-last image, and write one."""
    inner = lines.replace("(x", "(image").replace(" x)", " image)").replace("y =", "result =")
    turned = f"image = Transpose<perm = [0, 3, 1, 2]>(x); {inner}"
    return f"{turned}; y = Transpose<perm = [0, 2, 3, 1]>(result)"


def calls(lines, x=X, outputs="y", opset=OPSET, **constants):
    model = build(lines, {"x": x}, outputs, opset, **NUMBERS, **constants)
    return operators(checked(model, {"x": x}, 2e-5))


def spelt(lines=LAYER_NORM, axes=(-1,), g=(6,), b=(6,), **options):
    return calls(lines, axes=axes, g=floats(*g), b=floats(*b) + 1, **options)


@pytest.mark.parametrize(
    ("line", "opset"),
    [
        ("y = LayerNormalization(x, g, b)", 17),
        ("y = LayerNormalization<axis = 1, epsilon = 0.5>(x, g)", 17),
        ("y = RMSNormalization(x, g)", 23),
        ("y = InstanceNormalization<epsilon = 0.1>(x, g, b)", 6),
        ("y = GroupNormalization<num_groups = 1>(x, g, b)", 21),
        ("y = GroupNormalization<num_groups = 2>(x, g, b)", 21),
    ],
)
def test_a_node_is_one_call_in_both_layouts(line, opset):
    for lines in (line, channels_last(line)):
        wanted = "LayerNorm" if "Layer" in line else "Normalize"
        repeats_g = ["Assemble"] * ("axis = 1" in line)  # along axes that are open
        assert calls(lines, opset=opset, **VECTORS) == [*repeats_g, wanted]


def test_group_normalization_once_had_a_scale_for_each_group():
    g, b = floats(2, 3)
    model = build("y = GroupNormalization<num_groups = 3>(x, g, b)", {"x": X}, opset=18, g=g, b=b)
    parts = X.reshape(2, 3, -1)
    parts = (parts - parts.mean(2, keepdims=True)) / np.sqrt(parts.var(2, keepdims=True) + 1e-5)
    wanted = (parts * g[:, None] + b[:, None]).reshape(X.shape)
    assert_allclose(Session(model).run(None, {"x": X})[0], wanted, atol=2e-6)


@pytest.mark.parametrize(
    "line",
    [
        "y = LpNormalization<axis = 1>(x)",
        "y = MeanVarianceNormalization(x)",
        "y = MeanVarianceNormalization<axes = [1]>(x)",
    ],
)
@pytest.mark.judged_by("onnx", "1.22")
def test_a_rarer_normalization_makes_no_copy(line):
    x = X.copy()
    x[0, :, 0, 0] = 0
    for lines in (line, channels_last(line)):
        assert "Assemble" not in calls(lines, x if "Lp" in line else X)


def test_batch_normalization_fuses_with_what_follows():
    line = "n = BatchNormalization<epsilon = 0.1>(x, g, b, m, v); y = Relu(n)"
    for lines in (line, channels_last(line)):
        assert calls(lines, **VECTORS) == ["Elementwise"]
    feeds = {"x": X, **VECTORS}
    checked(build(line, feeds), feeds)


@pytest.mark.parametrize(
    "lines",
    [
        LAYER_NORM,
        CENTRED + DEVIATION + "i = Reciprocal(r); n = Mul(i, d); y = Add(b, n)",
        CENTRED + DEVIATION + "again = Sub(x, m); y = Div(again, r)",
        RMS + "i = Div(one, r); n = Mul(x, i); y = Mul(g, n)",
    ],
)
def test_a_spelt_normalization_is_one_call(lines):
    wanted = ["Normalize" if RMS in lines else "LayerNorm"]
    assert spelt(lines) == wanted
    assert spelt(channels_last(lines), [1], (6, 1, 1), (6, 1, 1)) == wanted


def test_its_factors_tell_a_spelt_layer_norm_from_an_instance_norm():
    assert spelt(axes=[2, 3], g=(6, 6), b=(6, 6)) == ["LayerNorm"]
    assert spelt(axes=[2, 3], g=(6, 1, 1), b=(6, 1, 1)) == ["Normalize"]


@pytest.mark.parametrize("inner", "mdqverns")
def test_an_inner_value_may_be_needed_elsewhere(inner):
    assert "LayerNorm" in spelt(outputs=f"y {inner}")
    assert "LayerNorm" in spelt(f"{LAYER_NORM}; z = Neg({inner})", outputs="y z")


@pytest.mark.parametrize(
    ("old", "new"),
    [("Div(d, r)", "Div(x, r)"), ("Pow(d, two)", "Mul(d, x)"), ("Add(v, eps)", "Add(v, q)")],
)
def test_a_near_miss_is_left_alone(old, new):
    assert NORMS.isdisjoint(spelt(LAYER_NORM.replace(old, new)))


def test_any_axes_and_factors():
    random = np.random.default_rng(0)
    for count in (1, 2, 3, 4):
        for axes in itertools.combinations(range(4), count):
            for lines in (LAYER_NORM, channels_last(LAYER_NORM)):
                g, b = random.choice([1, 1, 6], (2, 4))
                g[0], b[0] = min(g[0], 2), min(b[0], 2)
                assert NORMS.intersection(spelt(lines, axes, g, g if random.integers(3) else b))


def test_a_factor_may_enlarge_the_result():
    assert spelt(g=(3, 1, 1, 1, 1)) == ["LayerNorm", "Elementwise"]
    assert spelt(x=X[:0]) == []


@pytest.mark.parametrize("groups", [1, 3, 6, 4])
def test_the_group_norm_of_pytorch(groups):
    constants = {"split": [0, groups, -1], "g": floats(6, 1, 1), "b": floats(6, 1, 1) + 1}
    constants |= {"ones": np.ones(groups, "f"), "zeros": np.zeros(groups, "f")}
    for lines in (GROUP_NORM, channels_last(GROUP_NORM)):
        assert (calls(lines, **constants) == ["Normalize"]) == (6 % groups == 0)
        calls(lines, outputs="y i", **constants)
    calls(GROUP_NORM, **constants | {"zeros": constants["ones"]})


def test_group_norms_in_a_row_fuse_though_an_old_opset_hides_their_rank():
    second = re.sub(r"\b([finsx]|size)\b", r"\g<1>2", GROUP_NORM)
    lines = f"{GROUP_NORM.replace('y =', 'x2 =')}; {second}"
    constants = {"split": [0, 2, -1], "ones": np.ones(2, "f"), "zeros": np.zeros(2, "f")}
    assert spelt(lines, g=(6, 1, 1), b=(6, 1, 1), opset=11, **constants) == ["Normalize"] * 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y = LayerNormalization(x, g)", r"a scale of shape \(5,\) does not fit"),
        ("y = InstanceNormalization(x, g, g)", r"the scale must have shape \(6,\)"),
        ("y = GroupNormalization<num_groups = 5>(x, g, g)", "must divide the 6 channels"),
    ],
)
def test_a_wrong_node_is_refused(line, message):
    with pytest.raises(opreg.OpregError, match=message):
        traced(Session(build(line, {"x": X}, g=floats(5))), {"x": X})


@pytest.fixture
def seen():
    """Register a plugin's plainest LayerNorm, and return the shapes that it gets."""
    shapes = []

    def create(problem):
        def norm(data, gamma, beta):
            shapes.append(data.shape)
            centred = data - data.mean(-1, keepdims=True)
            variance = np.square(centred).mean(-1, keepdims=True)
            return centred / np.sqrt(variance + problem.params.eps) * gamma + beta

        return norm

    class Plugin:
        @opreg.hookimpl
        def opreg_kernels(self):
            requires = [when.axis(-1), when.dtype("float32")]
            return [opreg.Kernel("mine.norm", "LayerNorm", create, priority=100, requires=requires)]

    opreg.register(Plugin)
    yield shapes
    opreg.unregister(Plugin)


def test_a_plugins_layer_norm_conforms(seen):
    opreg.testing.check("mine", cases=6)


@pytest.mark.parametrize(
    ("lines", "shape"),
    [
        ("y = LayerNormalization<axis = 3>(x, g, b)", X.shape),
        ("y = LayerNormalization<axis = 2>(x, g)", (2, 6, 36)),
        (channels_last("y = LayerNormalization(x, g, b)"), X.shape),
        (LAYER_NORM, X.shape),
        (CENTRED + DEVIATION + "y = Div(d, r)", X.shape),
    ],
)
def test_a_plugins_layer_norm_runs_in_a_session(seen, lines, shape):
    assert calls(lines, axes=[-1], g=VECTORS["g"], b=VECTORS["b"])[-1] == "LayerNorm"
    assert seen == [shape]
