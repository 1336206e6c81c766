"""Find the edges in a Zarr volume that is ten times the memory of the workers that filter it.

It needs the extra opreg[dask]. The volume is made in a temporary folder, which is removed again.
"""

import argparse
import math
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import ndimage

import opreg

try:
    import dask.array as da
    import distributed
    import psutil
    import zarr
except ImportError as error:
    raise SystemExit(f'This example needs {error.name}: run `pip install ".[dask]"`.') from None

CHUNK = (32, 256, 256)
CHUNK_BYTES = 4 * math.prod(CHUNK)
CELL = 16
MB = 10**6

# The 27-point Laplacian: the sum of a voxel's 26 neighbours, minus 26 times the voxel.
KERNEL = np.ones((3, 3, 3), np.float32)
KERNEL[1, 1, 1] = -26


def phantom(block_id):
    """Return one chunk of cubic cells of random brightness, which takes little room on disk."""
    rng = np.random.default_rng(block_id)
    cells = rng.integers(0, 256, [size // CELL for size in CHUNK]).astype(np.float32)
    return cells.repeat(CELL, 2).repeat(CELL, 1).repeat(CELL, 0)


def edges(volume):
    lazy = opreg.nd.Convolution(
        volume[None, None], KERNEL[None, None], pad="same", pad_mode="replicate"
    )
    return lazy[0, 0]


def create(path, shape):
    codec = zarr.codecs.BloscCodec(cname="lz4", clevel=1, shuffle="noshuffle")
    return zarr.create_array(
        path, shape=shape, chunks=CHUNK, dtype="float32", compressors=codec, overwrite=True
    )


def make_volume(path, chunks):
    sizes = ((CHUNK[0],) * chunks, *((size,) for size in CHUNK[1:]))
    volume = da.map_blocks(phantom, chunks=sizes, meta=np.empty((0, 0, 0), np.float32))
    stored = create(path, volume.shape)
    da.store(volume, stored, lock=False)
    return stored


def warm_up():
    """Load the kernel, or compile it at its first use on this machine."""
    edges(da.zeros(CHUNK, dtype=np.float32, chunks=-1)).compute(scheduler="synchronous")


def filter_volume(source, target, workers, memory, folder):
    """Return the seconds that it took, and the most resident memory seen in any worker."""
    cluster = distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=memory,
        host="127.0.0.1",
        dashboard_address=None,
        local_directory=folder,
    )
    with cluster, distributed.Client(cluster) as client:
        client.run(warm_up)
        processes = [psutil.Process(nanny.pid) for nanny in cluster.workers.values()]
        start, peak = time.perf_counter(), 0
        stored = da.store(edges(da.from_zarr(source)), target, lock=False, compute=False)
        job = client.compute(stored)
        while not job.done():
            peak = max(peak, *(process.memory_info().rss for process in processes))
            time.sleep(0.05)
        job.result()
        return time.perf_counter() - start, peak


def check(source, target):
    """Compare the result with SciPy's around a boundary between two chunks."""
    seam = source.shape[0] // CHUNK[0] // 2 * CHUNK[0]
    expected = ndimage.correlate(source[seam - 3 : seam + 3], KERNEL, mode="nearest")[1:-1]
    np.testing.assert_allclose(target[seam - 2 : seam + 2], expected, atol=0.1)


def positive(text):
    if not 0 < (value := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"must be above 0, got {text}")
    return value


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--workers", type=int, nargs="+", default=[1, 2], help="the counts to time (default: 1 2)")
    add("--memory", type=positive, default=500, help="each worker's limit in MB (default: 500)")
    add("--size", type=positive, help="the volume in MB (default: 10 times all workers' memory)")
    add("--folder", type=Path, help="where to make the temporary folder")
    arguments = parser.parse_args()
    if min(arguments.workers) < 1:
        parser.error("--workers must be at least 1")
    if arguments.folder and not arguments.folder.is_dir():
        parser.error(f"--folder {arguments.folder} is not a folder")
    return arguments


def main():
    arguments = parse_arguments()
    size = arguments.size or 10 * arguments.memory * max(arguments.workers)
    chunks = max(2, math.ceil(size * MB / CHUNK_BYTES))
    with tempfile.TemporaryDirectory(prefix="opreg-volume-", dir=arguments.folder) as folder:
        print(f"Writing a volume of {chunks * CHUNK_BYTES / MB:,.0f} MB in {chunks} chunks")
        source, times = make_volume(Path(folder, "volume.zarr"), chunks), []
        for workers in arguments.workers:
            print(f"{workers} x {arguments.memory:.0f} MB: ", end="", flush=True)
            target = create(Path(folder, "edges.zarr"), source.shape)
            seconds, peak = filter_volume(
                source, target, workers, int(arguments.memory * MB), folder
            )
            check(source, target)
            times.append(seconds)
            speed_up = times[0] / seconds
            print(f"{seconds:.1f} s, speed-up {speed_up:.2f}, peak {peak / MB:.0f} MB in a worker")


if __name__ == "__main__":
    main()
