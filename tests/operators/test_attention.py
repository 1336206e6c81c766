import tracemalloc
from itertools import product

import numpy as np
import pytest

import opreg
from opreg import nd
from opreg.testing import reference

KERNELS = ["numba.attention", "numpy.attention"]
LOWEST = np.finfo(np.float32).min


def draw(batch, heads, shared, queries, keys, width=4, value_width=3):
    random = np.random.default_rng(0)
    shapes = (heads, queries, width), (shared, keys, width), (shared, keys, value_width)
    return [random.standard_normal((batch, *shape), np.float32) for shape in shapes]


def test_the_reference_is_the_formula():
    q, k, v = draw(2, 6, 2, 3, 5)
    mask = np.arange(5.0)
    powers = np.exp(q @ k.repeat(3, 1).swapaxes(2, 3) / 2 + mask) * np.tri(3, 5)
    want = powers / powers.sum(3, keepdims=True) @ v.repeat(3, 1)
    np.testing.assert_allclose(reference.attention(q, k, v, mask, causal=True), want, atol=1e-6)


@pytest.mark.parametrize("backend", KERNELS)
def test_a_hidden_row_gets_zeros_and_a_row_of_the_lowest_float_the_mean(backend):
    q, k, v = draw(1, 1, 1, 3, 4)
    added = np.float32([[0], [-np.inf], [LOWEST]])
    seen, hidden, lowest = nd.Attention(q, k, v, added, backend=backend)[0, 0]
    np.testing.assert_allclose(seen, reference.attention(q, k, v)[0, 0, 0], atol=1e-6)
    np.testing.assert_array_equal(hidden, 0)
    np.testing.assert_allclose(lowest, v[0, 0].mean(0), atol=1e-6)
    # The mask and `causal` hide the first query's keys between them.
    got = nd.Attention(q, k, v, np.arange(4) > 0, causal=True, backend=backend)[0, 0]
    np.testing.assert_allclose(got[:2], [[0, 0, 0], v[0, 0, 1]], atol=1e-6)


@pytest.mark.parametrize("backend", KERNELS)
def test_a_hidden_keys_score_has_no_part(backend):
    q, k, v = draw(1, 1, 1, 3, 4)
    k[0, 0, 3] = np.nan
    for options in ({"mask": np.arange(4) < 3}, {"causal": True}):
        want = reference.attention(q, k[:, :, :3], v[:, :, :3], causal="causal" in options)
        np.testing.assert_allclose(
            nd.Attention(q, k, v, backend=backend, **options), want, atol=1e-6
        )


@pytest.mark.parametrize("backend", KERNELS)
@pytest.mark.parametrize("added", [False, True], ids=["boolean", "added"])
@pytest.mark.parametrize("queries", [2, 40])
def test_nan_and_inf_show_where_the_reference_has_them(queries, added, backend):
    is_seen = np.random.default_rng(1).random((queries, 600)) > 0.3
    is_seen[0], is_seen[1, :2] = False, (True, False)
    mask = np.where(is_seen, 0, -np.inf).astype(np.float32) if added else is_seen
    for which, place, number in product(range(3), (0, 1, -1), (np.nan, np.inf, -np.inf)):
        arrays = draw(1, 1, 1, queries, 600)
        arrays[which][0, 0, place, 1] = number
        for causal in (False, True):
            want = reference.attention(*arrays, mask, causal=causal)
            got = nd.Attention(*arrays, mask, causal=causal, backend=backend)
            np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize("backend", KERNELS)
def test_blocks_of_queries_and_of_keys_join_up(backend):
    q, k, v = draw(2, 4, 2, 301, 1100)
    mask = np.random.default_rng(1).random((2, 4, 1, 1100)) > 0.5
    with opreg.config(num_threads=1):
        got = nd.Attention(q, k, v, mask, causal=True, backend=backend)
    np.testing.assert_allclose(got, reference.attention(q, k, v, mask, causal=True), atol=1e-5)


@pytest.mark.parametrize("backend", KERNELS)
@pytest.mark.parametrize(("queries", "keys"), [(2, 9), (301, 1100), (60, 7)])
def test_cached_queries_go_with_the_last_keys(queries, keys, backend):
    q, k, v = draw(1, 4, 2, queries, keys)
    got = nd.Attention(q, k, v, causal=True, cached=True, backend=backend)
    want = reference.attention(q, k, v, np.tri(queries, keys, keys - queries, bool))
    np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize("backend", KERNELS)
def test_the_scores_of_a_long_sequence_are_never_held_at_once(backend):
    q, k, v = draw(1, 1, 1, 4000, 4000)
    with opreg.config(backend=backend, num_threads=1):
        nd.Attention(q, k, v, causal=True)
        tracemalloc.start()
        nd.Attention(q, k, v, causal=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 4000 * 4 / 3


def test_a_mask_of_float32_is_not_rounded_to_float16():
    q, k, v = (x.astype(np.float16) for x in draw(1, 1, 1, 2, 4))
    got = nd.Attention(q, k, v, np.float32([LOWEST]))
    assert got.dtype == np.float16
    np.testing.assert_allclose(got[0, 0, 0], v[0, 0].astype(float).mean(0), atol=1e-3)


def test_no_keys_give_zeros():
    np.testing.assert_array_equal(nd.Attention(*draw(1, 2, 1, 3, 0)), np.zeros((1, 2, 3, 3)))


def test_a_bound_cache_serves_any_number_of_queries():
    q, k, v = draw(1, 4, 2, 5, 6)
    bound = opreg.bind("Attention", key=k, value=v)
    for part in (q, q[:, :, :1]):
        np.testing.assert_allclose(bound(part), reference.attention(part, k, v), atol=1e-6)


def test_unknown_sizes_and_the_scale_are_inferred():
    problem = opreg.infer("Attention", (None, 8, None, None), (2, None, None, 16), (None, 2, 7, 5))
    assert problem.output.shape == (2, 8, None, 5)
    assert problem.inputs["key"].shape == (2, 2, 7, 16)
    assert problem.params.scale == 0.25


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"query": (4, 3, 8)}, r"query must be \(batch, heads, length, width\)"),
        ({"key": (1, 2, 5, 7)}, "the width is 8 by query .* but 7 by key"),
        ({"value": (1, 2, 6, 8)}, "number of keys is 5 by key .* but 6 by value"),
        ({"query": (1, 3, 3, 8)}, "2 heads, which must divide query's 3"),
        ({"mask": (2, 1, 3, 5)}, r"does not broadcast to the scores, which are \(1, 4, 3, 5\)"),
        ({"mask": np.ones((3, 5), int)}, "mask has dtype int64"),
    ],
)
def test_bad_inputs_are_named(change, message):
    shapes = {"query": (1, 4, 3, 8), "key": (1, 2, 5, 8), "value": (1, 2, 5, 8)}
    with pytest.raises(opreg.OpregError, match=message):
        opreg.infer("Attention", **shapes | change)


@pytest.mark.parametrize("kernel", KERNELS)
def test_each_kernel_passes_the_kit(kernel):
    opreg.testing.check(kernel, cases=8)
