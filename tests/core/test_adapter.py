"""An adapter pairs inputs by name, across gaps, and gives each the dtype that its problem says."""

import numpy as np
import pytest

import opreg
from opreg import Input, TensorSpec, when
from opreg.extend import Adapter


def _widened(problem):
    inputs = {
        name: spec if name == "shift" else TensorSpec(spec.shape, "float64")
        for name, spec in problem.inputs.items()
    }
    return opreg.restate(problem, inputs=inputs)


class Plugin:
    def __init__(self):
        self.dtypes = None

    @opreg.hookimpl
    def opreg_operators(self):
        inputs = [
            Input("data", "The values."),
            Input("scale", "Their factors.", optional=True),
            Input("shift", "What is added.", optional=True, keeps_dtype=True),
        ]
        rewrites = [opreg.Rewrite("widen", _widened, Adapter, lossless=True)]
        infer = lambda inputs, params: inputs["data"]  # noqa: E731
        return [opreg.Operator("Affine", "Scale and shift.", inputs, [], infer, rewrites=rewrites)]

    @opreg.hookimpl
    def opreg_kernels(self):
        needs = [when.dtype("float64")]
        return [opreg.Kernel("wide.affine", "Affine", lambda _: self.affine, requires=needs)]

    def affine(self, data, scale=None, shift=None):
        self.dtypes = [None if array is None else array.dtype.name for array in (scale, shift)]
        return data * (1 if scale is None else scale) + (0 if shift is None else shift)


@pytest.fixture
def plugin():
    opreg.register(plugin := Plugin())
    yield plugin
    opreg.unregister(plugin)


@pytest.mark.parametrize(
    ("given", "expected", "dtypes"),
    [
        ({"scale": np.float32([3])}, 6, ["float64", None]),
        ({"shift": np.int8([5])}, 7, [None, "int8"]),
        ({"scale": np.float32([3]), "shift": np.int8([5])}, 11, ["float64", "int8"]),
    ],
)
def test_each_optional_input_keeps_its_place_and_its_dtype(plugin, given, expected, dtypes):
    data = np.float32([2])
    assert opreg.invoke("Affine", data, **given).tolist() == [expected]
    assert plugin.dtypes == dtypes
    assert opreg.bind("Affine", **given)(data).tolist() == [expected]
    assert plugin.dtypes == dtypes
