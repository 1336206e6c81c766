"""What MXNet and PyTorch let users write means the same here."""

import numpy as np
import pytest
from conv_cases import assert_close, random_arrays

import opreg
from opreg.testing import reference

DATA, WEIGHT = random_arrays((1, 2, 7, 8), (2, 2, 3, 3))


@pytest.mark.parametrize(
    "name", ["lr_mult", "wd_mult", "ctx_group", "mirror_stage", "force_mirroring", "data_lr_mult"]
)
def test_mxnets_bare_annotations_are_ignored(name):
    result = opreg.nd.Convolution(DATA, WEIGHT, **{name: "0.1"})
    assert_close(result, reference.convolution(DATA, WEIGHT))
    result = opreg.nd.Activation(DATA, act_type="relu", **{name: "0.1"})
    np.testing.assert_array_equal(result, DATA.clip(0))


def test_an_operator_that_declares_such_a_name_gets_its_value(plug):
    inputs, params = [opreg.Input("data", "Any.")], [opreg.Param("lr_mult", float, "Any.")]
    plug(opreg.Operator("Step", "Steps.", inputs, params, lambda i, _: i["data"]))
    assert opreg.infer("Step", DATA, lr_mult="0.5").params.lr_mult == 0.5


def test_deconvolution_takes_the_attributes_of_a_pytorch_layer():
    given = {"stride": (2,), "padding": [1], "output_padding": (1,), "padding_mode": "zeros"}
    result = opreg.nd.Deconvolution(DATA, WEIGHT, **given)
    assert_close(result, reference.deconvolution(DATA, WEIGHT, stride=2, pad=1, adj=1))
    assert "pad_mode" not in dict(opreg.infer("Deconvolution", DATA, WEIGHT, **given).params)


@pytest.mark.parametrize("operator", ["Convolution", "Pooling"])
def test_one_item_stands_for_every_axis(operator):
    params = opreg.infer(operator, DATA, kernel=3, stride=(2,), pad=(1,)).params
    assert (params.stride, params.pad) == ((2, 2), ((1, 1), (1, 1)))
    assert (
        len(opreg.infer(operator, opreg.TensorSpec(None), kernel=3, stride=(2,)).output.shape) == 3
    )
    with pytest.raises(opreg.ParamError, match="is for 1 spatial axes"):
        opreg.infer(operator, DATA, kernel=3, pad=((0, 1),))
