"""The operator Activation, and the functions in its derivatives."""

import math

import numpy as np

import opreg
from opreg.activation import activate
from opreg.extend import Array


class Activation(opreg.Op):
    def __init__(self, problem: opreg.Problem) -> None:
        self._params = {"activation": problem.params.act_type, "slope": problem.params.slope}

    def compute(self, out: Array, *inputs: Array) -> None:
        out[...] = inputs[0]
        activate(out, self._params)


class SpecialFunction(opreg.Op):
    def __init__(self, problem: opreg.Problem) -> None:
        self._function = problem.params.function

    @np.errstate(all="ignore")
    def compute(self, out: Array, *inputs: Array) -> None:
        (x,) = inputs
        if self._function == "sigmoid":
            out[...] = x
            activate(out, {"activation": "sigmoid"})
        elif self._function == "normal_cdf":
            from scipy.special import ndtr  # too slow to import for the other functions

            ndtr(x, out=out)
        else:
            np.square(x, out=out)
            out *= -0.5
            np.exp(out, out=out)
            out *= 1 / math.sqrt(2 * math.pi)
