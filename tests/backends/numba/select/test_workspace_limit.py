"""What the kernels allocate, on every row of the CPU table."""

import functools
import json
from pathlib import Path

import numpy as np
from conv_cases import assert_close, held_by, random_arrays
from processes import assert_quiet_success, run

import opreg
from opreg.testing import reference

FLOOR_MB = 0.25


def test_every_kernel_that_takes_a_call_keeps_to_the_workspace(cpu):
    process = run(Path(__file__).with_name("idle_calls.py"), cpu.name)
    assert_quiet_success(process)
    calls = list(map(json.loads, process.stdout.splitlines()))
    assert len(calls) > 200
    assert not [
        (label, held) for label, workspace, held in calls if held > max(workspace, FLOOR_MB) * 2**20
    ]


def test_a_kernel_that_cannot_fit_says_so_and_another_runs(cpu):
    data, weight = random_arrays((1, 2, 90_000), (2, 2, 3))
    params = {"dilate": 40_000, "workspace": 0}
    rows = {
        row.kernel: row for row in opreg.explain("Convolution", data, weight, **params).candidates
    }
    assert "a smallest tile of 0.61 MB, where the workspace has 0.25" in rows["row.direct"].reason
    result = opreg.invoke("Convolution", data, weight, **params)
    assert_close(result, reference.convolution(data, weight, **params))


def test_winograd_transforms_a_large_weight_one_panel_at_a_time():
    arrays = random_arrays((1, 64, 50, 50), (512, 64, 3, 3))
    call = functools.partial(opreg.invoke, "Convolution", *arrays, backend="numba.winograd4")
    # All of the transformed weight takes 4.5 MB.
    result, held = held_by(functools.partial(call, workspace=1))
    assert held <= 2**20 + arrays[1].nbytes
    np.testing.assert_array_equal(result, call())
