"""A stranger's operator, and ways to register or install plugins for the length of one test."""

import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import processes
import pytest

import opreg
from opreg import Input, Param, TensorSpec
from opreg._cli import main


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
    reference=lambda data, gain, shift=0, *, power, sign: (
        (data**power * gain + shift) * (-1 if sign == "Minus" else 1)
    ),
    facts={"width": lambda problem: problem.output.shape[-1]},
)


def plain_affine(problem):
    return lambda data, gain, shift=0: data**problem.params.power * gain + shift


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
            processes.publish_entry_points(tmp_path, name, {name: name})

    return write


@pytest.fixture
def run_python(tmp_path):
    """Run a script, or Python with a list of arguments, in a new process."""
    return partial(processes.run, cwd=tmp_path)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run a command line in this process, and return its status, output and complaints."""

    def run(line):
        monkeypatch.setattr(sys, "argv", ["opreg", *line.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def clock(monkeypatch):
    """Measure by a clock that only kernels move. `clock.taking(seconds)` makes such a kernel."""
    state = SimpleNamespace(now=0.0, calls=[])
    for module in ("opreg._tuning.trials", "opreg._execute.trace"):
        monkeypatch.setattr(f"{module}.perf_counter", lambda: state.now)

    def taking(seconds, spoil=lambda result: result):
        def compute(problem, *inputs):
            state.now += seconds
            state.calls.append(seconds)
            return spoil(plain_affine(problem)(*inputs))

        return lambda problem: partial(compute, problem)

    state.taking = taking
    return state


@pytest.fixture
def rivals(offer, clock, store):
    """Offer a slow kernel that priority chooses, and a fast one that would rather not run."""
    offer("usual.slow", clock.taking(2), priority=9)
    offer("shy.fast", clock.taking(1), prefers=[opreg.when.power(8)])
