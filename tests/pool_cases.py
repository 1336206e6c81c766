"""Draws valid calls of Pooling, and judges their results by the reference."""

import numpy as np

import opreg
from opreg.testing import reference

LAYOUTS = ("channels_first", "channels_last")
POOL_TYPES = ("max", "avg", "sum")


def laid_out(shape, layout):
    return (shape[0], *shape[2:], shape[1]) if layout == "channels_last" else tuple(shape)


def drawn_calls(count, seed=0, channels=(1, 2, 3), longest=9, **fixed):
    """Yield the shape of the data and the parameters. Some windows have no data."""
    random = np.random.default_rng(seed)
    while count:
        rank = random.integers(1, 4)
        kernel, stride = random.integers(1, 5, (2, rank))
        dilate = random.choice((1, 1, 1, 2, 3), rank)
        pad = random.integers(-1, (kernel - 1) * dilate + 1, (2, rank)).T
        params = {
            "kernel": tuple(kernel.tolist()),
            "stride": tuple(stride.tolist()),
            "dilate": tuple(dilate.tolist()),
            "pad": tuple(map(tuple, pad.tolist())) if random.random() < 0.9 else "same_lower",
            "pool_type": str(random.choice(POOL_TYPES)),
            "global_pool": bool(random.random() < 0.15),
            "pooling_convention": str(random.choice(("valid", "full"))),
            "count_include_pad": bool(random.integers(2)),
            "layout": str(random.choice(LAYOUTS)),
        } | fixed
        sizes = [*random.integers(1, 8, rank - 1), random.integers(1, longest + 1)]
        shape = laid_out((random.integers(1, 3), random.choice(channels), *sizes), params["layout"])
        try:
            opreg.infer("Pooling", shape, **params)
        except opreg.ShapeError:
            continue
        count -= 1
        yield tuple(map(int, shape)), params


def noise(shape, dtype="float64", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def with_non_finite(data):
    """Return a copy with a NaN, an Inf and a -Inf somewhere."""
    spoilt = data.copy()
    spoilt.flat[np.random.default_rng(1).integers(data.size, size=3)] = np.nan, np.inf, -np.inf
    return spoilt


def assert_pooled(found, data, params):
    with np.errstate(all="ignore"):
        expected = reference.pooling(data, **params)
    allowed = 0 if params.get("pool_type", "max") == "max" else 100 * np.finfo(found.dtype).eps
    np.testing.assert_allclose(
        found.astype(expected.dtype),
        expected,
        rtol=allowed,
        atol=allowed,
        strict=True,
        err_msg=f"{data.shape} {params}",
    )
