"""A stranger's operator, and ways to register or install plugins for the length of one test."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import opreg
from opreg import Input, Param, TensorSpec


def infer_affine(inputs, params):
    """Written as a newcomer would: it counts on every required input being there."""
    data, gain = inputs["data"], inputs["gain"]
    if gain.shape != data.shape[-1:]:
        raise opreg.ShapeError(f"gain {gain.shape} must match the last axis of data {data.shape}")
    return TensorSpec(data.shape, np.result_type(*(spec.dtype for spec in inputs.values())))


AFFINE = opreg.Operator(
    "Affine",
    "Scale and shift the last axis.",
    [
        Input("data", "The values."),
        Input("gain", "One factor per column."),
        Input("shift", "One offset per column.", optional=True),
    ],
    [
        Param(
            "power",
            int,
            "Raises the data first.",
            default=1,
            aliases=("exponent",),
            minimum=1,
            maximum=8,
        ),
        Param(
            "sign",
            str,
            "Negates the result.",
            default="Plus",
            choices=("Plus", "Minus"),
            opt_in=True,
        ),
    ],
    infer_affine,
    facts={"width": lambda problem: problem.output.shape[-1]},
)


def plain_affine(problem):
    return lambda data, gain, shift=0: data**problem.params.power * gain + shift


@pytest.fixture
def plug():
    """Register kernels and operators as one plugin."""
    plugins = []

    def register(*parts):
        plugin = SimpleNamespace(
            opreg_operators=opreg.hookimpl(
                lambda: [p for p in parts if isinstance(p, opreg.Operator)]
            ),
            opreg_kernels=opreg.hookimpl(
                lambda: [p for p in parts if not isinstance(p, opreg.Operator)]
            ),
        )
        opreg.register(plugin)
        plugins.append(plugin)

    yield register
    for plugin in reversed(plugins):
        opreg.unregister(plugin)


@pytest.fixture
def offer(plug):
    """Declare Affine, and register kernels for it."""
    plug(AFFINE)
    return lambda name, create_op=plain_affine, **options: plug(
        opreg.Kernel(name, "Affine", create_op, **options)
    )


@pytest.fixture
def log(offer):
    """Offer a full Op for Affine, and record its life. Its packed gain is of no use unpacked."""
    events = SimpleNamespace(created=[], packed=[], released=[], nbytes=0)

    class PackingOp(opreg.Op):
        def __init__(self, problem):
            self.problem, self.nbytes = problem, events.nbytes
            events.created.append(problem)

        def pack(self, name, array):
            events.packed.append(name)
            return {"packed": array}

        def compute(self, out, *inputs):
            data, gain, *shift = (
                value["packed"] if name in self.problem.constants else value
                for name, value in zip(self.problem.inputs, inputs, strict=True)
            )
            out[...] = np.nan  # would show in the result if `out` overlapped an input
            out[...] = data**self.problem.params.power * gain + sum(shift)

        def release(self):
            events.released.append(self.problem)

    offer("logged.full", PackingOp)
    return events


@pytest.fixture
def install(tmp_path):
    """Make each module a distribution with an entry point, for `run_python` to find."""

    def write(**modules):
        for name, source in modules.items():
            (tmp_path / f"{name}.py").write_text(source)
            info = tmp_path / f"{name}-1.0.dist-info"
            info.mkdir()
            (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
            (info / "entry_points.txt").write_text(f"[opreg]\n{name} = {name}\n")

    return write


@pytest.fixture
def run_python(tmp_path):
    """Run a script, or Python with a list of arguments, in a new process."""

    def run(script, **variables):
        return subprocess.run(
            [sys.executable, *(["-c", script] if isinstance(script, str) else script)],
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            check=False,
        )

    return run
