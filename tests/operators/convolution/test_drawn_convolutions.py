"""Every eligible kernel against the reference, on drawn problems."""

import numpy as np
import pytest
from conv_cases import (
    DTYPES,
    Case,
    assert_all_give,
    assert_case,
    cases,
    check_every_kernel,
    eligible_kernels,
    on_every_kernel,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import opreg

ALIASES = {
    "dilate": "dilation",
    "pad": "padding",
    "pad_mode": "padding_mode",
    "num_group": "groups",
}


@settings(max_examples=200)
@given(cases())
def test_floats_match_the_reference(case):
    check_every_kernel(*case.arrays, **case.params)


@settings(max_examples=30)
@given(cases(ranks=(4, 5, 6), dtypes=("float64", "complex64", "int64")))
def test_four_to_six_axes_match_the_reference(case):
    check_every_kernel(*case.arrays, **case.params)


@settings(max_examples=100)
@given(cases(dtypes=DTYPES))
def test_every_dtype_gives_a_fresh_array_of_the_inferred_kind(case):
    dtype = case.arrays[0].dtype
    output = opreg.infer("Convolution", *case.arrays, **case.params).output
    before = [array.copy() for array in case.arrays]
    results = list(on_every_kernel(*case.arrays, **case.params))
    assert_case(case, results)
    for kernel, result in results:
        assert result.dtype == output.dtype == (np.int64 if dtype.kind in "biu" else dtype), kernel
        assert result.shape == output.shape, kernel
        assert result.flags.c_contiguous, kernel
    assert all(map(np.array_equal, before, case.arrays))


@settings(max_examples=50)
@given(cases(dtypes=("float32", "float64", "float16", "int64")))
def test_a_bound_operator_matches_at_two_sizes(case):
    data, *constants = case.arrays
    larger = np.concatenate([data, data[::-1]], axis=1 if "layout" in case.params else -1)
    named = dict(zip(("weight", "bias"), constants, strict=False))
    kernels = [
        set(eligible_kernels(image, *constants, constants=named, **case.params))
        for image in (data, larger)
    ]
    bound = {
        kernel: opreg.bind("Convolution", backend=kernel, **named, **case.params)
        for kernel in sorted(kernels[0] & kernels[1])
    }
    for image in (data, larger):
        results = ((kernel, conv(image)) for kernel, conv in bound.items())
        assert_case(Case([image, *constants], case.params), results)


@settings(max_examples=80)
@given(cases(), st.sampled_from([np.nan, np.inf, -np.inf]), st.integers(0, 10**6))
def test_a_non_finite_value_reaches_exactly_the_outputs_with_a_tap_on_it(case, value, place):
    data = case.arrays[0]
    data.flat[place % data.size] = value
    expected = case.expected()
    results = list(on_every_kernel(*case.arrays, **case.params))
    assert_case(case, results)
    for kernel, result in results:
        np.testing.assert_array_equal(np.isnan(result), np.isnan(expected), err_msg=kernel)


def _spellings(value):
    forms = [value, str(value), str(value).upper()]
    if isinstance(value, tuple):
        array = np.array(value, np.int32)
        forms += [array, array.tolist(), str(array.tolist())]
        if array.ndim == 1:
            forms.append("(" + ", ".join(f"{item}L" for item in value) + ",)")
            forms += value[:1] if len(set(value)) == 1 else []
    elif isinstance(value, int):
        forms.append(np.int64(value))
    return st.sampled_from(forms)


@settings(max_examples=60)
@given(cases(dtypes=("int64",)), st.data())
def test_every_spelling_states_the_same_problem(case, data):
    weight, is_last = case.arrays[1], "layout" in case.params
    axes = "DHW"[5 - weight.ndim :]
    verbose = case.params | {
        "kernel": weight.shape[1:-1] if is_last else weight.shape[2:],
        "num_filter": len(weight),
        "no_bias": str(len(case.arrays) == 2),
        "layout": f"N{axes}C" if is_last else f"NC{axes}",
        "cudnn_tune": "fastest",
    }
    spelt = {
        data.draw(st.sampled_from([name, ALIASES.get(name, name)])): data.draw(_spellings(value))
        for name, value in verbose.items()
    }
    problem = opreg.infer("Convolution", *case.arrays, **case.params)
    assert opreg.infer("Convolution", *case.arrays, **spelt) == problem
    assert opreg.infer("Convolution", *case.arrays, **problem.params) == problem
    np.testing.assert_array_equal(opreg.nd.Convolution(*case.arrays, **spelt), case.expected())


@pytest.mark.parametrize("groups", [2, 0])
def test_depthwise_takes_many_filters_per_channel(groups):
    x = np.ones((1, 2, 5, 5)) * [[[1.0]], [[10.0]]]
    expected = np.ones((1, 32, 3, 3)) * np.repeat([9, 90], 16)[:, None, None]
    assert_all_give(expected, x, np.ones((32, 1, 3, 3)), num_group=groups)
