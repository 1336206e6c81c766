"""Stores what opreg 0.1 made with the plugin opreg-pooling 0.1, beside the plugin's own source.

It was run once, with those two installed. Never rewrite what it stored.
"""

import json
import os
import pickle
import tempfile
from pathlib import Path

import numpy as np

import opreg

FOLDER = Path(__file__).parent / "data" / "opreg-pooling-0.1.0"
CPU = "Example CPU x86_64"
DATA = (np.arange(2 * 6 * 7, dtype=np.float32).reshape(1, 2, 6, 7) % 11) - 5
WINDOWS = {"kernel": "(3, 2)", "stride": 2, "pad": (1, 0), "pool_type": "avg", "cudnn_off": True}
WHOLE = {"global_pool": True, "kernel": (1, 1)}


def record():
    from opreg_pooling import POOLING

    calls = [
        (opreg.bind("Pooling", **params), opreg.infer("Pooling", DATA, **params))
        for params in (WINDOWS, WHOLE)
    ]
    stored = [(bound, problem, bound(DATA)) for bound, problem in calls]
    (FOLDER / "calls.pickle").write_bytes(pickle.dumps(stored))
    (FOLDER / "operator.pickle").write_bytes(pickle.dumps(POOLING))
    opreg.tune("Pooling", DATA, **WHOLE)
    # Priority would choose pooling.reduce.
    entries = [entry | {"cpu": CPU, "kernel": "pooling.taps"} for entry in opreg.tunings.show()]
    (FOLDER / "tunings.json").write_text(json.dumps({"version": 1, "entries": entries}) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache, opreg.config(num_threads=1):
        os.environ["OPREG_CACHE_DIR"] = cache
        record()
