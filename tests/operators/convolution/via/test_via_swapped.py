"""A small image slides over a larger kernel, and no result shows it."""

import numpy as np
import pytest
from conv_cases import Case, assert_case, channels_last, random_arrays

import opreg

KERNEL = "via.swapped"


def test_it_is_chosen_only_where_it_saves_many_products():
    def chosen(samples):
        with opreg.config(accuracy="strict", num_threads=1):
            return opreg.explain("Convolution", (1, 1, samples), (1, 1, 4000), pad=3999).chosen

    assert chosen(300) == KERNEL
    assert chosen(3900) != KERNEL


@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize("spoilt", [None, 0, 1], ids=["finite", "data", "weight"])
@pytest.mark.parametrize("pad", [((8, 8), (1, 1)), ((12, 3), (-1, 5))], ids=["full", "lopsided"])
def test_it_agrees_with_the_reference(layout, spoilt, pad):
    arrays = random_arrays((2, 3, 2, 5), (4, 3, 9, 3), (4,))
    if layout == "channels_last":
        arrays = list(map(channels_last, arrays))
    if spoilt is not None:
        arrays[spoilt].flat[-1] = np.inf
    case = Case(arrays, {"pad": pad, "stride": (2, 1), "layout": layout})
    bound = opreg.bind("Convolution", backend=KERNEL, weight=arrays[1], **case.params)
    invoked = opreg.invoke("Convolution", *arrays, backend=KERNEL, **case.params)
    assert_case(case, [("invoke", invoked), ("bind", bound(arrays[0], arrays[2]))])
