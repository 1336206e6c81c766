"""A graph survives the trip to other processes, and the death of one."""

import os

import dask
import dask.array as da
import distributed
import pytest
from conv_cases import assert_close, random_arrays

import opreg


@pytest.fixture(autouse=True)
def _short_patience():
    """By default the survivor spends 30 s trying to fetch from the dead."""
    with dask.config.set({"distributed.comm.timeouts.connect": "3s"}):
        yield


def test_a_worker_dies_mid_run(tmp_path):
    x, w, b = random_arrays((2, 4, 60, 9), (6, 4, 3, 3), (6,), dtype="float64")
    params = {"stride": 2, "dilate": 2, "pad": 2, "activation": "relu", "backend": "numpy"}
    y = opreg.invoke("Convolution", x, w, b, **params)
    expected = opreg.backward("Convolution", y, x, w, b, **params)

    # Nested, so that it is pickled whole and the workers need not import this file.
    def die_once(block, block_id):
        if block_id[2] == 3 and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    marker, lazy_x = tmp_path / "died", da.from_array(x, (1, 2, 10, 9))
    lazy_y = opreg.invoke("Convolution", lazy_x, w, b, **params)
    lazy_y = lazy_y.map_blocks(die_once, meta=lazy_y._meta)
    lazy = opreg.backward("Convolution", lazy_y, lazy_x, w, b, **params)
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        local_directory=tmp_path,
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        found_y, found = da.compute(lazy_y, lazy, scheduler=client)

    assert marker.exists()
    assert_close(found_y, y)
    for name, gradient in expected.items():
        assert_close(found[name], gradient, name)
