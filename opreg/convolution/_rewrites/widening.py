"""Runs float16 and bfloat16 on a float32 kernel, which is how they are summed anyway."""

import numpy as np

import opreg
from opreg import Problem, Rewrite, TensorSpec
from opreg.convolution._rewrites.adapter import Adapter


def _restate(problem: Problem) -> Problem | None:
    if problem.output.dtype.name not in ("float16", "bfloat16"):
        return None
    wide = {name: TensorSpec(spec.shape, np.float32) for name, spec in problem.inputs.items()}
    return opreg.restate(problem, inputs=wide)


WIDEN = Rewrite("widen to float32", _restate, Adapter, lossless=True)
