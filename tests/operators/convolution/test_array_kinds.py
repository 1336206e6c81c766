"""Any array-like gives what a plain copy of it gives."""

import numpy as np
import pytest
from conv_cases import (
    Case,
    assert_case,
    check_every_kernel,
    eligible_kernels,
    on_every_kernel,
    random_arrays,
)

import opreg


def _read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def _unaligned(array):
    shifted = np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
    assert not shifted.flags.aligned
    return shifted


class _Foreign:
    def __init__(self, array):
        self._array = array

    def __array__(self, dtype=None, copy=None):
        return self._array


class _OnlyDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


KINDS = {
    "list": np.ndarray.tolist,
    "strided": lambda array: np.repeat(array, 2, -1)[..., ::2],
    "reversed": lambda array: array[..., ::-1],
    "fortran": np.asfortranarray,
    "broadcast": lambda array: np.broadcast_to(array[..., :1], array.shape),
    "read-only": _read_only,
    "unaligned": _unaligned,
    "big-endian": lambda array: array.astype(">f4"),
    "buffer": memoryview,
    "foreign": _Foreign,
}


@pytest.fixture
def arrays():
    return random_arrays((2, 3, 6, 7), (4, 3, 3, 3), (4,))


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_array_is_read_by_its_values(arrays, kind):
    given = list(map(KINDS[kind], arrays))
    results = list(on_every_kernel(*given, pad=1))
    results.append(
        ("bound", opreg.bind("Convolution", weight=given[1], bias=given[2], pad=1)(given[0]))
    )
    assert_case(Case([np.array(array) for array in given], {"pad": 1}), results)
    assert all(type(result) is np.ndarray and result.dtype.isnative for _, result in results)


def test_a_memory_map_gives_a_plain_array(arrays, tmp_path):
    np.save(tmp_path / "data.npy", arrays[0])
    results = list(on_every_kernel(np.load(tmp_path / "data.npy", mmap_mode="r"), *arrays[1:]))
    assert_case(Case(arrays, {}), results)
    assert {type(result) for _, result in results} == {np.ndarray}


def test_a_masked_array_is_refused(arrays):
    with pytest.raises(opreg.DTypeError, match="data is a masked array"):
        opreg.invoke("Convolution", np.ma.masked_less(arrays[0], 0), arrays[1])


def test_out_may_be_strided_and_hold_anything(arrays):
    for kernel in eligible_kernels(*arrays):
        for out in (np.full((2, 4, 4, 5), np.nan, "f4"), np.full((5, 4, 4, 2), np.nan, "f4").T):
            assert opreg.invoke("Convolution", *arrays, out=out, backend=kernel) is out
            assert_case(Case(arrays, {}), [(kernel, out)])


def test_out_may_be_the_data_and_accumulates_after_the_activation():
    x, w = random_arrays((1, 3, 6, 6), (3, 3, 3, 3))
    case = Case([x, w], {"pad": 1, "activation": "relu"})
    for kernel in eligible_kernels(x, w, **case.params):
        for accumulate in (False, True):
            out = x.copy()
            options = {"out": out, "accumulate": accumulate, "backend": kernel}
            opreg.invoke("Convolution", out, w, **options, **case.params)
            assert_case(case, [(kernel, out - x if accumulate else out)])


def test_odd_strides_on_unit_axes_are_not_followed():
    memory, w = random_arrays((200,), (2, 1, 5))
    x = np.lib.stride_tricks.as_strided(memory[63:], (1, 1, 63), (504, -252, 4))
    assert x.flags.c_contiguous
    check_every_kernel(x, w)


def test_invoke_reads_weights_that_changed_in_place():
    x, w = random_arrays((1, 4, 8, 8), (4, 4, 3, 3))
    check_every_kernel(x, w)
    w += 1
    check_every_kernel(x, w)


@pytest.mark.parametrize("value", ["photo.png", b"bytes", {}, object()])
@pytest.mark.parametrize("call", [opreg.invoke, opreg.infer, opreg.explain])
def test_what_is_no_array_gets_a_dtype_error(arrays, call, value):
    with pytest.raises(opreg.DTypeError, match="data must be an array of numbers"):
        call("Convolution", value, arrays[1])
    with pytest.raises(opreg.DTypeError, match="weight must be an array of numbers"):
        opreg.bind("Convolution", weight=value)
    with pytest.raises(opreg.DTypeError, match="grad has dtype"):
        opreg.backward("Convolution", value, *arrays)


def test_an_array_that_offers_only_dlpack_is_taken(arrays):
    data, weight, bias = map(_OnlyDLPack, arrays)
    expected = opreg.nd.Convolution(*arrays)
    np.testing.assert_array_equal(opreg.nd.Convolution(data, weight, bias), expected)
    assert opreg.infer("Convolution", data, weight).output.shape == expected.shape
