import numpy as np
import pytest

import opreg
from opreg import DTypeError, ParamError, ShapeError, TensorSpec

ROW = np.ones((1, 1, 4))
STEM = {"kernel": 3, "stride": 2}


@pytest.mark.parametrize(
    ("shape", "params", "expected"),
    [
        ((None, 64, 112, None), {**STEM, "pad": 1}, (None, 64, 56, None)),
        ((1, None, 112, None), {**STEM, "pooling_convention": "full"}, (1, None, 56, None)),
        ((1, 112, 9, None), {**STEM, "layout": "NHWC"}, (1, 55, 4, None)),
        ((1, 2, None, 7), {**STEM, "pad": "same", "pooling_convention": "full"}, (1, 2, None, 4)),
        ((2, 3, None), {"global_pool": True}, (2, 3, 1)),
        (None, {"global_pool": True, "layout": "NHWC"}, (None, 1, 1, None)),
        (None, {"kernel": (2, 2)}, (None,) * 4),
        (None, {"kernel": 2}, None),
    ],
)
def test_all_that_follows_from_the_known_sizes_is_inferred(shape, params, expected):
    assert opreg.infer("Pooling", TensorSpec(shape), **params).output.shape == expected


def test_kernels_see_one_spelling():
    params = opreg.infer("Pooling", (1, 2, 6, 7), **STEM, padding="same").params
    assert (params.kernel, params.stride, params.pad) == ((3, 3), (2, 2), ((0, 1), (1, 1)))
    params = opreg.infer("Pooling", (1, 2, 6, 7), **STEM, pad=5, global_pool=True).params
    assert (params.kernel, params.stride, params.pad) == ((6, 7), (1, 1), ((0, 0), (0, 0)))


@pytest.mark.parametrize(
    ("data", "params", "error", "words"),
    [
        (ROW, {}, ParamError, "kernel is needed"),
        (ROW, {"kernel": 2, "pad": ((0, 2),)}, ParamError, "pad 2 must be below kernel 2"),
        (ROW, {"kernel": 3, "dilate": 2}, ShapeError, "spans 5 .* more than the padded input's 4"),
        (ROW, {"kernel": (2, 2)}, ParamError, r"kernel \(2, 2\) is for 2 spatial axes"),
        (ROW, {"global_pool": True, "layout": "NHWC"}, ParamError, "layout NHWC is for 2"),
        (ROW, {"kernel": 2, "pool_type": "lp"}, ParamError, "pool_type cannot be 'lp'"),
        (ROW[0], {"kernel": 2}, ShapeError, "1 to 3 non-empty spatial axes"),
        (np.ones((1,) * 6), {"kernel": 1}, ShapeError, "1 to 3 non-empty spatial axes"),
        (ROW[..., :0], {"global_pool": True}, ShapeError, "1 to 3 non-empty spatial axes"),
        (TensorSpec(None), {"kernel": (1,) * 4}, ParamError, "4 spatial axes, but the most is 3"),
        (ROW * 1j, {"kernel": 1}, DTypeError, "a maximum needs real numbers"),
        (TensorSpec(ROW.shape, "datetime64[s]"), {"kernel": 1}, DTypeError, "datetime64"),
    ],
)
def test_a_bad_call_names_its_cause(data, params, error, words):
    with pytest.raises(error, match=f"Pooling: .*{words}"):
        opreg.infer("Pooling", data, **params)


def test_the_inferred_parameters_are_plain_so_that_a_gradients_calls_are_cached():
    params = opreg.infer("Pooling", (1, 8, 2), kernel=2, layout="NWC").params
    assert {type(value) for value in params.values()} == {bool, str, tuple}


@pytest.mark.parametrize(
    ("operator", "first", "output"),
    [("PoolingBackward", (None, 1, 2), (3, 1, 4)), ("PoolingTangent", (None, 1, 4), (3, 1, 2))],
)
def test_a_derivatives_first_input_may_have_unknown_sizes(operator, first, output):
    assert opreg.infer(operator, first, (3, 1, 4), kernel=2, stride=2).output.shape == output
