"""The cost model, on layers where one kind of kernel is far ahead."""

import pytest

import opreg

BOUND = {"constants": ("weight",)}


@pytest.mark.parametrize(
    ("data", "weight", "params", "kind"),
    [
        ((2, 96, 40, 40), (96, 96, 3, 3), BOUND, "numba.winograd"),
        ((2, 16, 40, 40), (96, 16, 1, 1), BOUND, "numba.pointwise"),
        ((1, 48, 64, 64), (48, 1, 3, 3), {"num_group": 48}, "numba.rows"),
        ((1, 64, 64, 48), (48, 3, 3, 1), {"groups": 0, "pad": 1, "layout": "NHWC"}, "numba.strips"),
        ((1, 1, 300, 400), (1, 1, 7, 7), {}, "numba.rows"),
        ((1, 1, 100_000), (1, 1, 16), {}, "numba.rows"),
        ((1, 2, 6, 6), (2, 2, 3, 3), {}, ("numba.direct", "numba.rows")),
    ],
)
def test_the_default(data, weight, params, kind):
    assert opreg.explain("Convolution", data, weight, **params).chosen.startswith(kind)


def test_transforming_the_weights_counts_only_when_they_are_not_bound():
    shapes = (1, 128, 6, 6), (128, 128, 3, 3)
    tiles = [opreg.explain("Convolution", *shapes, **params).chosen for params in ({}, BOUND)]
    assert "winograd" in tiles[1]
    assert tiles[0] != tiles[1]


def test_strict_accuracy_takes_the_best_of_the_rest():
    with opreg.config(accuracy="strict"):
        explanation = opreg.explain("Convolution", (2, 96, 40, 40), (96, 96, 3, 3))
    assert explanation.chosen == "numba.direct"
    assert not any(row.eligible for row in explanation.candidates if "winograd" in row.kernel)


def test_a_kernel_that_is_passed_over_names_the_faster_one():
    explanation = opreg.explain("Convolution", (1, 1, 300, 400), (1, 1, 7, 7))
    [direct] = [row for row in explanation.candidates if row.kernel == "numba.direct"]
    assert direct.eligible
    assert "times that of numba.rows" in direct.reason
