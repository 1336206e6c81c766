"""NumPy kernels. Each factory is given one problem, and returns a function of the inputs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import opreg

Array = NDArray[Any]


def _widened(array: Array) -> Array:
    """Return float16 as float32, since its square overflows past 255."""
    return array.astype(np.promote_types(array.dtype, np.float32), copy=False)


def _window_sums(array: Array, nsize: int) -> Array:
    """Add to each channel its neighbours, one distance at a time."""
    sums = array.copy()
    for distance in range(1, min(nsize // 2 + 1, array.shape[1])):
        sums[:, distance:] += array[:, :-distance]
        sums[:, :-distance] += array[:, distance:]
    return sums


def _base(data: Array, params: Any) -> Array:
    """Return what is raised to the power `beta`."""
    sums = _window_sums(np.square(_widened(data)), params.nsize)
    sums *= params.alpha / params.nsize
    sums += params.knorm
    return sums


def power(problem: opreg.Problem) -> Callable[[Array], Array]:
    @np.errstate(all="ignore")
    def normalise(data: Array) -> Array:
        return np.asarray(data / _base(data, problem.params) ** problem.params.beta, data.dtype)

    return normalise


def roots(problem: opreg.Problem) -> Callable[[Array], Array]:
    """Find the usual power, 0.75, from two square roots."""

    @np.errstate(all="ignore")
    def normalise(data: Array) -> Array:
        root = np.sqrt(_base(data, problem.params))
        return np.asarray(data / (root * np.sqrt(root)), data.dtype)

    return normalise


def power_backward(problem: opreg.Problem) -> Callable[[Array, Array], Array]:
    params = problem.params
    factor = 2 * params.alpha * params.beta / params.nsize

    @np.errstate(all="ignore")
    def carry_back(grad: Array, data: Array) -> Array:
        base = _base(data, params)
        direct = grad / base**params.beta
        # Each value also changes the divisor of every channel whose window holds it.
        through_divisors = _window_sums(direct * data / base, params.nsize) * data
        return np.asarray(direct - factor * through_divisors, data.dtype)

    return carry_back
