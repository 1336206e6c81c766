"""Every kernel tiles its work to fit `workspace`, and still gives the right result."""

import itertools
import math

import pytest
from conv_cases import (
    BACKWARD_DATA,
    BACKWARD_WEIGHT,
    Case,
    as_operator,
    assert_case,
    channels_last,
    eligible_kernels,
    held_by,
    random_arrays,
)

import opreg

WORKSPACE_MB = 0.5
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


def _allowed_copies(x, w, params):
    """The bytes outside the cap: a padded copy of the data, and the packed weights."""
    pad = params.get("pad", 0)
    padded = math.prod(x.shape[:2]) * math.prod(size + 2 * pad for size in x.shape[2:])
    return (padded + w[0].size * (len(w) + 16 * params.get("num_group", 1))) * x.itemsize


def _problems():
    """Convolution takes both layouts. The others take them in turn, which halves the compiling."""
    layouts = ("channels_first", "channels_last")
    yield from itertools.product(["Convolution"], PROBLEMS, layouts)
    for first, operator in enumerate((*TRANSPOSED, BACKWARD_WEIGHT, "Adder")):
        for turn, (name, (*_, params)) in enumerate(PROBLEMS.items(), first):
            if operator != "Deconvolution" or "pad_mode" not in params:
                yield operator, name, layouts[turn % 2]


def _measure(case, kernel):
    # Winograd's smallest tile can exceed the cap. It is then never chosen, but may be forced.
    chosen = opreg.explain(case.operator, *case.arrays, **case.params).chosen
    counts_scratch = kernel == chosen or "winograd" not in kernel
    call = case.params | {"backend": kernel}
    if case.operator not in TRANSPOSED:
        return held_by(lambda: opreg.invoke(case.operator, *case.arrays, **call), counts_scratch)
    # These pack the weight along its other axis, so it is bound to keep it out of the count.
    source, *others = case.arrays
    constants = dict(zip(("weight", "bias"), others, strict=False))
    with opreg.bind(case.operator, **constants, **call) as run:
        return held_by(lambda: run(source), counts_scratch)


@pytest.mark.parametrize(("operator", "name", "layout"), list(_problems()))
def test_temporary_memory_stays_within_the_workspace(operator, name, layout):
    *shapes, params = PROBLEMS[name]
    arrays = random_arrays(*shapes, shapes[1][:1], dtype="float64")
    copies = _allowed_copies(*arrays[:2], params)
    if layout == "channels_last":
        arrays = list(map(channels_last, arrays))
    params = params | {"layout": layout, "activation": "relu", "workspace": WORKSPACE_MB}
    case = as_operator(Case(arrays, params), operator)
    results = []
    for kernel in eligible_kernels(*case.arrays, operator=operator, **case.params):
        with opreg.config(num_threads=2):
            result, held = _measure(case, kernel)
        # These two backends pack nothing, and pad with zeros one tile at a time.
        is_copy_free = kernel.startswith(("numpy.", "scipy.")) and "pad_mode" not in params
        assert held <= WORKSPACE_MB * 2**20 + (0 if is_copy_free else copies), kernel
        results.append((kernel, result))
    assert_case(case, results)
