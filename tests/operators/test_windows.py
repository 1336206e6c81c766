"""The range of the image, and the padding, that a range of outputs reads."""

import numpy as np
import pytest
from conv_cases import (
    cases,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import opreg
from opreg._operators.common.windows.windows import window
from opreg._operators.convolution.geometry import Geometry
from opreg.testing import reference


@settings(max_examples=200)
@given(cases(ranks=(1,), dtypes=("float64",)), st.data())
def test_a_window_gives_exactly_its_outputs(case, draws):
    geometry = Geometry.of(opreg.infer("Convolution", *case.arrays, **case.params))
    start = draws.draw(st.integers(0, geometry.result[0] - 1))
    outputs = range(start, draws.draw(st.integers(start + 1, geometry.result[0])))
    source, pad = window(geometry, 0, outputs, case.params["pad_mode"])

    axis = 1 if geometry.channels_last else 2
    data, *others = case.arrays
    part = reference.convolution(data.take(source, axis), *others, **case.params | {"pad": [pad]})
    np.testing.assert_allclose(part, case.expected().take(outputs, axis), atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("pad_mode", "outputs", "source", "pad"),
    [
        ("zeros", range(10, 12), range(17, 22), (0, 0)),
        ("circular", range(10, 12), range(17, 22), (0, 0)),
        ("zeros", range(2), range(2), (3, 0)),
        ("reflect", range(2), range(4), (3, -2)),
        ("circular", range(2), range(100), (3, -98)),
    ],
)
def test_a_window_takes_no_more_than_it_needs(pad_mode, outputs, source, pad):
    problem = opreg.infer("Convolution", (1, 1, 100), (1, 1, 3), stride=2, pad=3)
    assert window(Geometry.of(problem), 0, outputs, pad_mode) == (source, pad)
