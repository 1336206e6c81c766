"""`Geometry.of` states every operator's sizes in one form."""

from conv_cases import BACKWARD_DATA, BACKWARD_WEIGHT

import opreg
from opreg.convolution import Geometry

GROUP, DECONV = "GroupConvolution", "Deconvolution"


def test_every_operator_has_the_geometry_of_its_forward_convolution():
    x, w, y, window = (2, 4, 10), (6, 2, 3), (2, 6, 5), {"stride": 2, "groups": 2}
    same = window | {"pad": "same"}
    expected = Geometry(2, 2, 2, 3, (10,), (3,), (5,), (2,), (1,), (1,), ((0, 1),), False)
    for problem in (
        opreg.infer("Adder", x, w, **same),
        opreg.infer(GROUP, x, (2, 3, 2, 3), **same),
        opreg.infer(DECONV, y, w, pad=[(0, 2)], adj=1, **window),
        opreg.infer(BACKWARD_DATA, y, w, data_shape=x, **same),
        opreg.infer(BACKWARD_WEIGHT, y, x, kernel=3, **same),
    ):
        assert Geometry.of(problem) == expected, problem
