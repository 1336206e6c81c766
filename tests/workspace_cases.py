"""Problems that are too large for a small workspace, each in its own way."""

import math

from conv_cases import BACKWARD_DATA, Case, as_operator, channels_last, random_arrays

TRANSPOSED = ("Deconvolution", BACKWARD_DATA)

PROBLEMS = {
    "a large image": ((1, 2, 300, 300), (2, 2, 3, 3), {"pad": 1}),
    "a large batch": ((150, 2, 12, 12), (3, 2, 3, 3), {"pad": 1}),
    "a deep sum": ((1, 1500, 5, 5), (2, 1500, 3, 3), {"pad": 1}),
    "many filters": ((1, 1, 16, 16), (600, 1, 3, 3), {}),
    "many groups": ((1, 300, 20, 20), (300, 1, 3, 3), {"pad": 1, "num_group": 300}),
    "pointwise": ((3, 16, 70, 70), (4, 16, 1, 1), {}),
    "a long signal": ((1, 1, 200_000), (1, 1, 24), {"pad": 12}),
    "a wide dilation": ((1, 2, 30_000), (2, 2, 5), {"dilate": 7000, "pad": 100}),
    "a volume": ((1, 1, 36, 36, 36), (1, 1, 4, 4, 4), {"stride": (1, 2, 1)}),
    "a stride": ((2, 6, 150, 150), (5, 6, 4, 4), {"stride": 2, "pad": 1}),
    "a reflected signal": ((1, 1, 200_000), (1, 1, 3), {"pad": 50_000, "pad_mode": "reflect"}),
    "a wrapped image": ((1, 1, 400, 400), (1, 1, 2, 2), {"pad": 2, "pad_mode": "circular"}),
}


def large_case(operator, name, layout, workspace):
    *shapes, params = PROBLEMS[name]
    arrays = random_arrays(*shapes, shapes[1][:1], dtype="float64")
    if layout == "channels_last":
        arrays = list(map(channels_last, arrays))
    params = params | {"layout": layout, "activation": "relu", "workspace": workspace}
    return as_operator(Case(arrays, params), operator)


def problems_of(operator):
    return [
        name
        for name, (*_, params) in PROBLEMS.items()
        if operator != "Deconvolution" or "pad_mode" not in params
    ]


def padded_bytes(name, rewrites=()):
    """The one padded copy of the data that lies outside the cap, if the call has to make it."""
    (batch, channels, *sizes), _, params = PROBLEMS[name]
    padded = batch * channels * math.prod(size + 2 * params.get("pad", 0) for size in sizes)
    return 8 * padded if "pad_mode" in params or "pad explicitly" in rewrites else 0


def packed_bytes(operator, name):
    """The copy of the weight, with its filters filled up to whole vectors, outside the cap."""
    _, (filters, channels, *taps), params = PROBLEMS[name]
    groups = params.get("num_group", 1)
    if operator in TRANSPOSED:
        filters, channels = channels * groups, filters // groups
    return 8 * channels * math.prod(taps) * (filters + 16 * groups)
