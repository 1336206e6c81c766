"""Measures the Numba kernels on this machine, and fits the cost model's numbers to the times.

    python -m tools.fit_costs --seconds 600

It prints a `Costs` record to paste into backends/opreg_numba/_target/costs.py.
"""

import argparse
import itertools
import math
import random
import sys
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

import opreg
from benchmarks.layers import Layer
from benchmarks.random_layers import random_layers
from benchmarks.timing import median_seconds
from opreg_numba._conv.algorithms import ALGORITHMS
from opreg_numba._conv.common.algorithm import Algorithm
from opreg_numba._conv.common.correlation import Correlation, correlation_of
from opreg_numba._select.planner import Planner
from opreg_numba._target.costs import Costs
from opreg_numba._target.cpu import Cpu, host

_MEASURING_SHARE = 0.6  # of the time budget. The rest is for the fit.
_SECONDS_PER_KERNEL = 0.02
_TURNS = 3
_MAX_LAYERS = 2000
_MAX_SLOWDOWN = 3  # a kernel that is estimated to lose by more never bears on a choice
# How hard each cost is pulled toward its present value. That settles the costs which the samples
# say nothing about, and the scale, since doubling both the costs and the clock changes no time.
_PULL = 0.1
# An error that all the kernels of a layer share changes no choice, and is often a busy spell of
# the machine. This part of it is not counted.
_FORGIVEN = 0.7
_OUTLIER = 0.15  # a larger error in the logarithm of a time counts less than its square
_MIN_SAMPLES = 20

Floats = NDArray[np.float64]


class Sample(NamedTuple):
    """One kernel's time on one problem.

    Attributes:
        layer: Is the same for all the kernels that competed for that problem.
        candidate: Which of the algorithm's candidate plans ran.
    """

    layer: int
    work: Correlation
    algorithm: Algorithm
    candidate: int
    seconds: float = 0.0

    def cycles(self, costs: Costs) -> float:
        """Estimate the plan that ran, even if these costs would have chosen another."""
        work = self.work._replace(cpu=self.work.cpu._replace(costs=costs))
        *_, plan = itertools.islice(self.algorithm.candidates(work), self.candidate + 1)
        return plan.cycles


def contenders(layer: int, problem: opreg.Problem, cpu: Cpu) -> Iterator[Sample]:
    """Yield a sample, not yet timed, for each kernel that might be the fastest."""
    planner, work = Planner(problem, cpu), correlation_of(problem, cpu)
    algorithms = ALGORITHMS[problem.operator]
    cycles = {
        name: planner.cycles(name) for name in algorithms if not planner.why_unsupported(name)
    }
    for name, algorithm in algorithms.items():
        if name in cycles and cycles[name] <= _MAX_SLOWDOWN * min(cycles.values()):
            candidate = list(algorithm.candidates(work)).index(planner.plan(name))
            yield Sample(layer, work, algorithm, candidate)


def _draw_call(layer: Layer, rng: random.Random) -> tuple[str, list[Any], dict[str, Any]]:
    """Return an operator, its inputs and its parameters, on the shapes of a layer."""
    (data, weight, _), grad = layer.operands(), layer.gradient()
    calls: list[tuple[str, list[Any], dict[str, Any]]] = [
        ("Convolution", [data, weight], {}),
        ("ConvolutionBackwardData", [grad, weight], {"data_shape": data.shape}),
        ("ConvolutionBackwardWeight", [grad, data], {"kernel": layer.problem.params.kernel}),
        ("Adder", [data, weight], {}),
        ("AdderBackwardData", [grad, data, weight], {}),
    ]
    [(operator, arrays, params)] = rng.choices(calls, weights=[12, 3, 3, 1, 1])
    return operator, arrays, layer.params | params


def _least_seconds(call: Callable[[], Any]) -> float:
    """Take the best of a few turns, since other work on a machine only ever adds time."""
    return min(median_seconds(call, _SECONDS_PER_KERNEL / _TURNS) for _ in range(_TURNS))


def _time_layer(number: int, layer: Layer, rng: random.Random) -> Iterator[Sample]:
    operator, arrays, params = _draw_call(layer, rng)
    constants = ("weight",) if operator == "Convolution" and rng.random() < 0.6 else ()
    problem = opreg.explain(operator, *arrays, constants=constants, **params).problem
    out = np.empty(problem.output.shape, problem.output.dtype)
    for sample in contenders(number, problem, host()):
        options: dict[str, Any] = params | {"backend": f"numba.{sample.algorithm.name}"}
        call: Callable[[], Any] = partial(opreg.invoke, operator, *arrays, out=out, **options)
        if constants:
            call = partial(opreg.bind(operator, weight=arrays[1], **options), arrays[0], out=out)
        call()  # which compiles
        yield sample._replace(seconds=_least_seconds(call))


def measure(seconds: float, seed: int) -> list[Sample]:
    """Time drawn layers until the time is up, a third of them on one thread."""
    layers = random_layers(min(math.ceil(seconds / _SECONDS_PER_KERNEL), _MAX_LAYERS), seed)
    deadline, rng = time.monotonic() + seconds, random.Random(seed)
    samples: list[Sample] = []
    for number, layer in enumerate(layers):
        with opreg.config(num_threads=1) if number % 3 == 0 else opreg.config():
            samples += _time_layer(number, layer, rng)
        if time.monotonic() >= deadline:
            break
    return samples


def _estimates(samples: Sequence[Sample], costs: Costs) -> Floats:
    return np.array([sample.cycles(costs) for sample in samples])


class _Watched:
    """Stands in for costs, and notes the names of those that are read."""

    def __init__(self, costs: Costs, read: dict[str, None]) -> None:
        self._costs, self._read = costs, read

    def __getattr__(self, name: str) -> Any:
        self._read[name] = None
        return getattr(self._costs, name)


def _estimator(sample: Sample) -> Callable[[Costs], float]:
    """Return `sample.cycles`, with a memory: the fit varies each cost, and a sample reads few."""
    read: dict[str, None] = {}
    known: dict[tuple[float, ...], float] = {}

    def key(costs: Costs) -> tuple[float, ...]:
        return tuple(getattr(costs, name) for name in read)

    def cycles(costs: Costs) -> float:
        if (found := known.get(key(costs))) is None:
            found = sample.cycles(cast(Costs, _Watched(costs, read)))
            known[key(costs)] = found
        return found

    return cycles


def fit(samples: Sequence[Sample], start: Costs, steps: int) -> Costs:
    """Find the costs that best predict the logarithms of the times, in up to this many steps.

    A time is taken to be cycles / clock + overhead. Those two are fitted as well, and dropped.
    """
    times = np.array([sample.seconds for sample in samples])
    layers = np.array([sample.layer for sample in samples])
    clock = float(np.median(_estimates(samples, start) / times))
    initial = np.array([*start, clock, times.min() / 10])
    estimators = list(map(_estimator, samples))

    def misses(log_changes: Floats) -> Floats:
        *values, clock, overhead = (initial * np.exp(log_changes)).tolist()
        costs = Costs(*values)
        predicted = np.array([cycles(costs) for cycles in estimators]) / clock + overhead
        errors = np.log(predicted / times)
        shared = np.bincount(layers, errors)[layers] / np.bincount(layers)[layers]
        return np.concatenate([errors - _FORGIVEN * shared, _PULL * log_changes[:-2]])

    zeros = np.zeros(len(initial))
    found = least_squares(misses, zeros, loss="soft_l1", f_scale=_OUTLIER, max_nfev=steps)
    return Costs(*(float(f"{value:.3g}") for value in (initial * np.exp(found.x))[:-2]))


def judge(samples: Sequence[Sample], costs: Costs) -> tuple[float, float]:
    """Return the median error of an estimate, and the mean time lost by choosing on estimates."""
    cycles, times = _estimates(samples, costs), np.array([sample.seconds for sample in samples])
    misses, layers = np.log(cycles / times), np.array([sample.layer for sample in samples])
    rivals = (layers == layer for layer in np.unique(layers))
    lost = [times[each][cycles[each].argmin()] / times[each].min() - 1 for each in rivals]
    return float(np.expm1(np.median(abs(misses - np.median(misses))))), float(np.mean(lost))


def as_source(name: str, costs: Costs) -> str:
    fields = "".join(f"    {field}={value:g},\n" for field, value in costs._asdict().items())
    return f"{name} = Costs(\n{fields})"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=600, help="about how long to take")
    parser.add_argument("--seed", type=int, default=0, help="which layers to draw")
    options, cpu = parser.parse_args(arguments), host()
    if not 0 < options.seconds < float("inf"):
        parser.error(f"--seconds must be a positive number, not {options.seconds}")
    samples = measure(options.seconds * _MEASURING_SHARE, options.seed)
    # Every fourth layer is kept out of the fit, to judge it by.
    fitted, unseen = ([s for s in samples if (s.layer % 4 == 3) == side] for side in (False, True))
    if len(fitted) < _MIN_SAMPLES or not unseen:
        sys.exit(f"{len(samples)} timings are too few to fit; give more --seconds")
    # One step of the fit estimates every sample at most once for each cost.
    step_seconds = timeit.timeit(partial(_estimates, fitted, cpu.costs), number=1) * len(cpu.costs)
    steps = int(options.seconds * (1 - _MEASURING_SHARE) / step_seconds)
    costs = fit(fitted, cpu.costs, max(steps, 2))
    print(f"# Fitted to {len(fitted)} timings on the row {cpu.name}. On {len(unseen)} others:")
    for label, each in (("present", cpu.costs), ("fitted", costs)):
        error, lost = judge(unseen, each)
        print(f"# the {label} costs err by {error:.1%}, and their choices lose {lost:.1%}.")
    print(as_source(cpu.name.upper(), costs))


if __name__ == "__main__":
    main()
