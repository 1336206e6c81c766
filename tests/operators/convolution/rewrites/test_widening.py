"""float16 and bfloat16 run on float32 kernels, in pieces when the workspace is small."""

import pytest
from conv_cases import (
    BACKWARD_DATA,
    BACKWARD_WEIGHT,
    Case,
    assert_case,
    cases,
    channels_last,
    random_arrays,
    temporary_bytes,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import opreg

pytestmark = pytest.mark.usefixtures("tiny_pieces")


WORKSPACE_MB = 1


# In each, the float32 copies of the data and the result would take several times the workspace.
LARGE = {
    "a batch": ((301, 4, 20, 20), (5, 4, 3, 3), {"pad": 1}),
    "an image": ((1, 2, 501, 500), (3, 2, 3, 3), {"pad": "same", "stride": (2, 1)}),
    "a wide strip": ((1, 1, 3, 300_001), (2, 1, 3, 3), {}),
    "a reflected signal": ((1, 1, 500_000), (1, 1, 3), {"pad": 70_000, "pad_mode": "reflect"}),
    "a cropped signal": ((1, 1, 1_000_000), (1, 1, 3), {"pad": [(-500_000, -499_000)]}),
    "a dilated image": ((1, 1, 400, 400), (2, 1, 2, 2), {"data_dilate": 2}),
}


@pytest.mark.parametrize(
    ("dtype", "layout"), [("float16", "channels_first"), ("bfloat16", "channels_last")]
)
@pytest.mark.parametrize("name", LARGE)
def test_the_copies_stay_within_the_workspace(name, dtype, layout):
    *shapes, params = LARGE[name]
    arrays = random_arrays(*shapes, shapes[1][:1], dtype=dtype)
    if layout == "channels_last":
        arrays = list(map(channels_last, arrays))
    params = params | {"layout": layout, "workspace": WORKSPACE_MB}
    for backend in (None, "numpy"):
        result, held = temporary_bytes(*arrays, backend=backend, **params)
        assert held <= WORKSPACE_MB * 2**20, backend
        assert_case(Case(arrays, params), [(str(backend), result)])


@settings(max_examples=150)
@given(
    cases(dtypes=("float16", "bfloat16")),
    st.sampled_from([0, 0.001, 0.004]),
    st.sets(st.sampled_from(["data", "weight", "bias"])),
)
def test_pieces_give_the_whole_result(case, workspace, constants):
    free = dict(zip(("data", "weight", "bias"), case.arrays, strict=False))
    bound = {name: free.pop(name) for name in sorted(constants) if name in free}
    params = case.params | {"workspace": workspace}
    convolve = opreg.bind("Convolution", backend="numpy", **bound, **params)
    assert_case(case, [("pieces", convolve(**free))])


def test_bound_data_serves_both_a_call_in_pieces_and_a_whole_one():
    data, few, many = random_arrays((1, 1, 500), (1, 1, 3), (40, 1, 3), dtype="float16")
    convolve = opreg.bind("Convolution", data=data, backend="numpy", workspace=0.02)
    for weight in (few, many, few):
        assert_case(Case([data, weight], {}), [(str(weight.shape), convolve(weight))])


def test_weights_are_packed_once_for_all_the_pieces(monkeypatch):
    from opreg_numpy._convolution.products import Forward

    events, compute = [], Forward.compute
    monkeypatch.setattr(Forward, "pack", lambda _, name, array: events.append(name) or array)
    monkeypatch.setattr(Forward, "compute", lambda *args: events.append("piece") or compute(*args))
    data, weight = random_arrays((3, 2, 100), (2, 2, 3), dtype="float16")
    params = {"backend": "numpy.im2col", "workspace": 0.004}

    opreg.invoke("Convolution", data, weight, **params)
    assert events == ["weight", "piece", "piece", "piece"]

    events.clear()
    convolve = opreg.bind("Convolution", weight=weight, **params)
    convolve(data)
    convolve(data[:1])
    assert events == ["weight", "piece", "piece", "piece", "piece"]


@pytest.mark.parametrize(
    "operator", [BACKWARD_DATA, BACKWARD_WEIGHT, "Adder", "Deconvolution", "GroupConvolution"]
)
@settings(max_examples=30)
@given(st.data(), st.sampled_from([0, 0.004, 64]), st.sets(st.integers(0, 2)))
def test_narrow_dtypes_are_widened_whichever_inputs_are_bound(operator, drawn, workspace, bound):
    case = drawn.draw(cases(dtypes=("float16", "bfloat16"), operator=operator))
    names = opreg.infer(operator, *case.arrays, **case.params).inputs
    free = dict(zip(names, case.arrays, strict=True))
    constants = {name: free.pop(name) for index, name in enumerate(names) if index in bound}
    params = case.params | {"workspace": workspace}
    run = opreg.bind(operator, backend="numpy", **constants, **params)
    assert_case(case, [("widened", run(**free))])
