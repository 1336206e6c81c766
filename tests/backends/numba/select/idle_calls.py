"""Prints what each kernel allocates on one CPU row, with nothing compiled and no task run.

All of a kernel's memory comes from Python, so this measures it in a fraction of the time. It needs
a process of its own, since it leaves null addresses where machine code belongs.
"""

import dataclasses
import functools
import itertools
import json
import sys

from conv_cases import BACKWARD_WEIGHT, held_by
from workspace_cases import TRANSPOSED, large_case, packed_bytes, problems_of

import opreg
from opreg.testing._case import objections
from opreg_numba._conv.overlap_add import op as overlap_add
from opreg_numba._jit.routine import Routine
from opreg_numba._runtime import job, resizing, threads
from opreg_numba._select.kernels import kernels_for
from opreg_numba._target.cpu import CPUS

SETTINGS = [("channels_first", 0.5, 2), ("channels_last", 0, 2), ("channels_last", 1.5, 5)]


class Plugin:
    @opreg.hookimpl
    def opreg_kernels(self):
        return kernels_for(next(cpu for cpu in CPUS if cpu.name == sys.argv[1]), "idle")


def kernels_of(case, constants=()):
    """Return those that take the call with no rewrite. `explain` would seek one for the others."""
    problem = opreg.infer(case.operator, *case.arrays, **case.params)
    problem = dataclasses.replace(problem, constants=frozenset(constants))
    idle = [kernel for kernel in opreg.kernels(case.operator) if kernel.backend == "idle"]
    return [kernel.name for kernel in idle if not objections(kernel, problem)]


def measure(case, name):
    """Yield each kernel, and the bytes that it holds beside the packed weights."""
    call = functools.partial(opreg.invoke, case.operator, *case.arrays, **case.params)
    for kernel in kernels_of(case):
        _, held = held_by(functools.partial(call, backend=kernel))
        yield kernel, held - packed_bytes(case.operator, name)
    if case.operator in ("Convolution", "Deconvolution"):
        data, weight, bias = case.arrays
        for kernel in kernels_of(case, ("weight", "bias")):
            params = case.params | {"weight": weight, "bias": bias, "backend": kernel}
            with opreg.bind(case.operator, **params) as run:
                yield f"bound {kernel}", held_by(functools.partial(run, data))[1]


def main():
    resizing._run_tape(), resizing._fill()  # these lay out the tables, which count
    Routine.compile = threads.wake = lambda *_: 0
    job._lead = lambda: lambda *_: 0
    # Its steps, of which there may be one for each pixel, all hold the same memory.
    overlap_add._steps = lambda *sizes, steps=overlap_add._steps: itertools.islice(steps(*sizes), 3)
    opreg.register(Plugin())
    for first, operator in enumerate(("Convolution", *TRANSPOSED, BACKWARD_WEIGHT)):
        turns = itertools.cycle(SETTINGS[first:] + SETTINGS[:first])
        for name, (layout, workspace, count) in zip(problems_of(operator), turns, strict=False):
            with opreg.config(num_threads=count):
                for kernel, held in measure(large_case(operator, name, layout, workspace), name):
                    print(json.dumps([f"{operator}, {name}, {kernel}", workspace, held]))


if __name__ == "__main__":
    main()
