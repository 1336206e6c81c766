import numpy as np
import pytest

import opreg
from opreg.testing import check


def test_values_are_cut_tested_or_rounded():
    x = np.float32([-1.75, 0, 0.5, 2049])
    assert opreg.invoke("Cast", x, to="int32").tolist() == [-1, 0, 0, 2049]
    assert opreg.invoke("Cast", x, to="bool").tolist() == [True, False, True, True]
    assert opreg.invoke("Cast", x, to="float16").tolist() == [-1.75, 0, 0.5, 2048]


def test_other_dtypes_are_refused():
    with pytest.raises(opreg.DTypeError, match="data has dtype complex64"):
        opreg.invoke("Cast", np.ones(2, "complex64"), to="float32")
    with pytest.raises(opreg.ParamError, match="to is missing"):
        opreg.invoke("Cast", np.ones(2))


def test_the_kernel_conforms():
    check("numpy", operator="Cast", cases=30)
