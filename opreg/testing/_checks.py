"""The checks that a kernel must pass on one case."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from propcache import cached_property

import opreg
from opreg import _registry
from opreg._declare.device import NUMPY, Device
from opreg._dispatch.devices import device_of
from opreg._dispatch.inference import as_kernels_see
from opreg._problem import Array
from opreg._tuning.judging import tolerance
from opreg._tuning.operands import in_double, widened
from opreg.testing import _transforms
from opreg.testing._case import Arrays, Case, can_run
from opreg.testing._gradient_check import check_gradient
from opreg.testing._report import MAX_SHOWN, CaveatError, Fault, MismatchError
from opreg.testing._space import space_of

_THREADS, _ROUNDS = 3, 4
_REDRAWS = 8


def _read_only(array: Array) -> Array:
    copy = array.copy()
    copy.flags.writeable = False
    return copy


def _unaligned(array: Array) -> Array:
    view = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


def _big_endian(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder(">")) if array.dtype.kind in "iufc" else array


# Ways to store an array that a kernel may not expect. Only "broadcast" changes the values.
_ODD_FORMS = {
    "strided": lambda array: _strided_on(NUMPY, array),
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "broadcast": lambda array: np.broadcast_to(array[:1] if array.ndim else array, array.shape),
    "read-only": _read_only,
    "unaligned": _unaligned,
    "big-endian": _big_endian,
}


def _strided_on(device: Device, array: Array) -> Any:
    return device.from_numpy(np.stack([array, np.zeros_like(array)], axis=-1))[..., 0]


def _shifted_on(device: Device, array: Array) -> Any:
    """Start an array one element into its memory, where a kernel's vector loads may fault."""
    longer = device.from_numpy(np.concatenate([np.zeros(1, array.dtype), array.ravel()]))
    return device.reshape(device.part(longer, slice(1, None)), array.shape)


class _Trial:
    """The checks of one kernel on one case."""

    def __init__(self, kernel: opreg.Kernel, case: Case, seed: int) -> None:
        self._kernel, self._case, self._seed = kernel, case, seed
        self._device = device_of(case.problem)
        self._locality = _transforms.locality_of(case) if kernel.transform else None
        self._random = np.random.default_rng(seed)
        self._arrays = self._draw(case)

    def _draw(self, case: Case) -> Arrays:
        """Draw small integers, but not for a transform, which may leave those to a direct sum."""
        return case.operands(self._random, is_whole=not self._kernel.transform)

    @cached_property
    def _expected(self) -> Array:
        return self._case.expected(self._arrays)

    def reseed(self, check: str) -> None:
        """Give a check the same data whichever checks ran before it."""
        self._random = np.random.default_rng([self._seed, *check.encode()])

    def _placed(self, arrays: Arrays) -> dict[str, Any]:
        return {name: self._device.from_numpy(array) for name, array in arrays.items()}

    def _run(self, given: dict[str, Any], **options: Any) -> Any:
        """Call the kernel on arrays that are on its device, and leave the result there."""
        case, read = self._case, self._device.to_numpy
        before = {name: read(array).tobytes() for name, array in given.items()}
        inputs = map(given.get, case.declared._input_names)
        result = opreg.invoke(case.operator, *inputs, **case.params, **options)
        for name, array in given.items():
            if read(array).tobytes() != before[name]:
                raise MismatchError(f"the kernel wrote to its input {name}")
        return case.pick(result)

    def _invoke(self, arrays: Arrays, **options: Any) -> Array:
        return self._device.to_numpy(self._run(self._placed(arrays), **options))

    def _call(self, bound: opreg.Bound, data: Array) -> Array:
        device, free = self._device, next(iter(self._case.shapes))
        before = device.to_numpy(given := device.from_numpy(data.copy())).copy()
        got = device.to_numpy(self._case.pick(bound(given)))
        self._same(device.to_numpy(given), before, f"the bound kernel wrote to its input {free}")
        return got

    def shapes(self) -> None:
        """Run the kernel where there are no values. opreg itself checks what it returns."""
        case, given = self._case, self._placed(self._arrays)
        opreg.invoke(case.operator, *map(given.get, case.declared._input_names), **case.params)
        free, *constants = case.shapes
        if constants and self._can_bind(case, constants):
            with self._bound(self._arrays) as bound:
                bound(given[free])

    def _allowed_error(self, case: Case, arrays: Arrays, want: Array, is_whole: bool) -> float:
        dtype, expectations, guide = case.output.dtype, case.expectations, case.declared._guide
        is_exact = is_whole and expectations.is_exact
        if dtype.kind in "biu":
            return guide.steps_allowed if guide and not is_exact else 0
        if is_exact and not self._kernel.transform:
            return 0
        if expectations.without_activation:
            want = case.expected(arrays, **expectations.without_activation)
        # The outputs may all be small by chance, so the scale is at least that of a typical sum.
        least = math.sqrt(expectations.terms or 1)
        largest = np.abs(want[np.isfinite(want)]).max(initial=least)
        return float(largest * tolerance(dtype, roundings=1))

    def _judge(
        self, got: Array, arrays: Arrays, what: str, is_whole: bool = True, case: Case | None = None
    ) -> None:
        case = case or self._case
        output = case.output
        want = self._expected if arrays is self._arrays else case.expected(arrays)
        if (got.shape, got.dtype) != (output.shape, output.dtype):
            raise MismatchError(f"{what}: got {got.shape} {got.dtype}, expected {output}")
        allowed = self._allowed_error(case, arrays, want, is_whole)
        got, rounded = widened(got), widened(want.astype(output.dtype))
        is_close = got == rounded
        if allowed:
            is_close |= np.abs(in_double(got) - want) <= allowed
        is_right = np.where(np.isfinite(rounded), is_close, ~np.isfinite(got))
        if is_right.all():
            return
        wrong = np.argwhere(~is_right)
        first = tuple(wrong[0].tolist())
        lines = [
            f"{what}: {len(wrong)} of {got.size} outputs are wrong; at {first} got {got[first]}, "
            f"expected {rounded[first]}" + (f" within {allowed:.2g}" if allowed else "")
        ]
        shown = {name: widened(a) for name, a in arrays.items()} | {"got": got, "expected": rounded}
        if all(array.size <= MAX_SHOWN for array in shown.values()):
            lines += [f"{name} = {array.tolist()}" for name, array in shown.items()]
        raise MismatchError("\n".join(lines))

    def _same(self, got: Array, want: Array, complaint: str) -> None:
        if got.tobytes() != want.tobytes():
            raise MismatchError(complaint)

    def values(self) -> None:
        what = "on random operands" if self._kernel.transform else "on small integers"
        self._judge(self._invoke(self._arrays), self._arrays, what)

    def changed_inputs(self) -> None:
        arrays = {name: array.copy() for name, array in self._arrays.items()}
        device, given = self._device, self._placed(arrays)
        first = self._run(given)
        kept = device.to_numpy(first).copy()
        for _ in range(_REDRAWS):  # a few small integers could be drawn the same again
            same = [n for n, a in arrays.items() if a.size and np.array_equal(a, self._arrays[n])]
            drawn = self._draw(self._case) if same else {}
            for name in same:
                arrays[name][...] = drawn[name]
        changed = self._placed(arrays)
        with device.scope(True) or nullcontext():
            given = {name: device.put(each, (...,), changed[name]) for name, each in given.items()}
        second = device.to_numpy(self._run(given))
        self._judge(second, arrays, "after the inputs were changed in place")
        self._same(device.to_numpy(first), kept, "a later call changed an earlier result")

    def bind(self) -> None:
        case = self._case
        free, *constants = case.shapes
        grown, shrunk = (
            [each for each in self._resized(free, resize) if self._can_bind(each, constants)]
            for resize in (lambda axis, size: size + (5 if axis else 1), lambda axis, size: 1)
        )
        # Many kernels treat an axis of one element in a way of its own.
        sizes = grown[:2] + [each for each in shrunk[:1] if self._suits_constants(each, free)]
        if not self._can_bind(case, constants):
            return
        draws = [self._arrays, self._draw(case)]
        bounds = list(map(self._bound, draws))
        calls = [(0, case), (1, case), *((0, size) for size in sizes), (0, case)]
        with bounds[0], bounds[1]:
            for index, size in calls:
                data = self._draw(size)[free]
                got = self._call(bounds[index], data)
                what = f"bound operator {index + 1} of 2, on {free} of shape {data.shape}"
                self._judge(got, draws[index] | {free: data}, what, case=size)

    def bind_once(self) -> None:
        case = self._case
        free, *constants = case.shapes
        if constants and self._can_bind(case, constants):
            with self._bound(self._arrays) as bound:
                self._judge(self._call(bound, self._arrays[free]), self._arrays, "bound")

    def _bound(self, arrays: Arrays) -> opreg.Bound:
        """Bind all inputs but the first."""
        held = self._placed(dict(list(arrays.items())[1:]))
        return opreg.bind(self._case.operator, **(self._case.params | held))

    def _resized(self, free: str, resize: Callable[[int, int], int]) -> Iterator[Case]:
        """Yield valid cases in which the input `free`, which is not bound, has another shape."""
        case, shape = self._case, self._case.shapes[free]
        for axis in reversed(range(len(shape))):
            resized = (*shape[:axis], resize(axis, shape[axis]), *shape[axis + 1 :])
            other = replace(case, shapes=case.shapes | {free: resized})
            if resized != shape and (axis in (0, max(len(shape) - 2, 1)) or len(shape) == 3):
                with suppress(opreg.OpregError):
                    space_of(case.declared).try_reference(other)
                    if other.problem.inputs.keys() == case.shapes.keys():
                        yield other

    def _suits_constants(self, smaller: Case, free: str) -> bool:
        """Say whether the other inputs are valid at a smaller size, as indices may not be."""
        data = smaller.operands(np.random.default_rng(0))[free]
        try:
            smaller.expected(self._arrays | {free: data})
        except Exception:
            return False
        return True

    def _can_bind(self, case: Case, constants: list[str]) -> bool:
        return can_run(self._kernel, as_kernels_see(case.infer(constants)))

    def random_operands(self) -> None:
        arrays = self._case.operands(self._random, is_whole=False)
        got = self._invoke(arrays)
        self._judge(got, arrays, "on random operands", is_whole=False)
        self._same(self._invoke(arrays), got, "the same call gave other bits the second time")

    def _out(self, judged: Any) -> Any:
        arrays = [
            self._device.new(each.shape, each.dtype, 0) for each in self._case.problem.outputs
        ]
        arrays[self._case.judged] = judged
        return self._case.problem.join(arrays)

    def out(self) -> None:
        if not (device := self._device).is_mutable:
            return
        want = self._invoke(self._arrays)
        poison = np.full_like(want, 77 if want.dtype.kind in "biu" else np.nan)
        for out in (device.from_numpy(poison.copy()), _strided_on(device, poison)):
            self._invoke(self._arrays, out=self._out(out))
            self._same(device.to_numpy(out), want, "the result depends on what out= held before")
        total = device.from_numpy(np.ones_like(want))
        self._invoke(self._arrays, out=self._out(total), accumulate=True)
        added = want + np.ones_like(want)
        self._same(device.to_numpy(total), added, "accumulate=True did not add the result")

    def odd_arrays(self) -> None:
        if (device := self._device) is not NUMPY:
            # A library may round otherwise for another alignment, so the bits are not compared.
            for form, place in {"strided": _strided_on, "shifted": _shifted_on}.items():
                got = self._run({name: place(device, each) for name, each in self._arrays.items()})
                self._judge(device.to_numpy(got), self._arrays, f"on {form} inputs")
            return
        for form, make in _ODD_FORMS.items():
            odd = {name: make(array) for name, array in self._arrays.items()}
            plain = {
                name: np.array(odd[name], a.dtype, order="C") for name, a in self._arrays.items()
            }
            complaint = f"{form} inputs give another result than their plain copies"
            self._same(self._invoke(odd), self._invoke(plain), complaint)

    def non_finite(self) -> None:
        case = self._case
        if case.output.dtype.kind in "biu" or not case.shapes:
            return
        expectations = case.expectations
        usual = [(next(iter(case.shapes)), np.nan)]
        for name, value in usual if expectations.non_finite is None else expectations.non_finite:
            if self._arrays[name].dtype.kind not in "biu":
                arrays = self._with_one_element(name, value)
                self._judge_spread(self._invoke(arrays), arrays, f"with {value} in {name}")
        if expectations.factors:
            data, weight = expectations.factors
            arrays = self._with_one_element(weight, np.nan)
            marks = {data: np.ones(case.shapes[data]), weight: np.isnan(arrays[weight]) * 1.0}
            meets_data = case.expected(marks, **expectations.without_activation) != 0
            if np.isfinite(self._invoke(arrays)[meets_data]).any():
                raise MismatchError(
                    f"a nan in {weight} is missing from outputs where it meets data"
                )

    def _judge_spread(self, got: Array, arrays: Arrays, what: str) -> None:
        """Only warn if a transform on a device spreads a NaN. To look for one, it would wait."""
        if not self._kernel.transform or self._device is NUMPY:
            return self._judge(got, arrays, what)
        want = self._case.expected(arrays).astype(got.dtype)
        is_spread = ~np.isfinite(got) & np.isfinite(want)
        self._judge(np.where(is_spread, want, got), arrays, what)
        self._hold(what, "it has spread to", got, want, is_spread)

    def _with_one_element(self, name: str, value: float) -> Arrays:
        array = self._arrays[name].copy()
        if array.size:
            array.flat[self._random.integers(array.size)] = value
        return self._arrays | {name: array}

    def threads(self) -> None:
        draws = [self._draw(self._case) for _ in range(_THREADS)]
        alone = [self._invoke(arrays) for arrays in draws]

        def repeat(arrays: Arrays, want: Array) -> None:
            with np.errstate(all="ignore"):
                for _ in range(_ROUNDS):
                    complaint = "calls from several threads at once give other results than alone"
                    self._same(self._invoke(arrays), want, complaint)

        with ThreadPoolExecutor(_THREADS) as pool:
            pairs = zip(draws, alone, strict=True)
            for call in [pool.submit(copy_context().run, partial(repeat, *pair)) for pair in pairs]:
                call.result()

    def gradient(self) -> None:
        operator, registry = self._case.declared, _registry.current()
        has_gradient = operator.gradient and self._case.expectations.has_gradient
        if not has_gradient or operator.surrogate_gradient:
            return
        # opreg's own rules are no concern of a plugin, and a transform would only blur the check.
        is_ours = registry.is_builtin(operator)
        if not is_ours or (registry.is_builtin(self._kernel) and not self._kernel.transform):
            check_gradient(self._kernel, self._case, self._random)

    def _results(self, kind: str, arrays: Arrays) -> Iterator[tuple[str, Array]]:
        """Yield the result of `invoke`, and that of a bound operator."""
        free, *constants = self._case.shapes
        yield kind, self._invoke(arrays)
        if self._can_bind(self._case, constants):
            with self._bound(arrays) as bound:
                yield f"{kind}, bound", self._call(bound, arrays[free])

    def _hold(
        self, what: str, complaint: str, got: Array, want: Array, is_wrong: Array, allowed: Any = 0
    ) -> None:
        """Fail a built-in transform that has broken a rule, and warn of any other."""
        if len(wrong := np.argwhere(is_wrong)):
            at = tuple(wrong[0].tolist())
            is_builtin = _registry.current().is_builtin(self._kernel)
            raise (MismatchError if is_builtin else CaveatError)(
                f"with {what}: {complaint} {len(wrong)} of {got.size} outputs; at {at} got "
                f"{got[at]!s}, expected {want[at].astype(got.dtype)!s}"
                + (f" within {allowed[at]:.2g}" if np.ndim(allowed) else "")
            )

    def local_error(self) -> None:
        case, locality = self._case, self._locality
        if locality is None:
            return
        for kind, arrays in _transforms.uneven_operands(case, locality, self._random):
            want = case.expected(arrays)
            allowed = _transforms.allowed_errors(case, locality, arrays, want)
            for what, got in self._results(kind, arrays):
                complaint = "rounding error from large inputs has spread to"
                self._hold(what, complaint, got, want, ~(np.abs(got - want) <= allowed), allowed)

    def exact_sums(self) -> None:
        case, locality = self._case, self._locality
        if locality is None or not case.expectations.is_exact:
            return
        for kind, arrays, is_exact in _transforms.exact_operands(case, locality, self._random):
            want = case.expected(arrays)
            for what, got in self._results(kind, arrays):
                self._hold(what, "exact sums are rounded in", got, want, is_exact & (got != want))

    def masks(self) -> None:
        if self._locality is None:
            return
        pairs = _transforms.masked_operands(self._case, self._locality, self._random)
        for kind, first, second, is_spared in pairs:
            before, after = self._results(kind, first), self._results(kind, second)
            for (what, want), (_, got) in zip(before, after, strict=True):
                self._hold(what, "masked data has moved", got, want, is_spared & (got != want))


# Checks by the names that reports give them, in the order in which they run.
Checks = dict[str, Callable[[_Trial], None]]
QUICK: Checks = {
    "values": _Trial.values,
    "changed inputs": _Trial.changed_inputs,
    "out=": _Trial.out,
}
GRADIENT: Checks = {"gradient": _Trial.gradient}
FOR_LONG_AXES: Checks = {"values": _Trial.values, "bind": _Trial.bind_once}
FOR_TRANSFORMS: Checks = {
    "local error": _Trial.local_error,
    "exact sums": _Trial.exact_sums,
    "masks": _Trial.masks,
}
ALL: Checks = {
    **QUICK,
    "random operands": _Trial.random_operands,
    "NaN and Inf": _Trial.non_finite,
    "bind": _Trial.bind,
    "odd arrays": _Trial.odd_arrays,
    "threads": _Trial.threads,
    **GRADIENT,
    **FOR_TRANSFORMS,
}


def find_faults(kernel: opreg.Kernel, case: Case, seed: int, checks: Checks = ALL) -> list[Fault]:
    """Run the checks on each output in turn, until one fails. Return any warnings, and that."""
    faults, count = [], len(case.problem.outputs)
    checks = checks if device_of(case.problem).has_values else {"values": _Trial.shapes}
    forced = opreg.config(backend=kernel.name, accuracy=case.accuracy, num_threads=case.num_threads)
    with forced, np.errstate(all="ignore"):
        for judged in range(count):
            trial = _Trial(kernel, replace(case, judged=judged) if judged else case, seed)
            place = f"output {judged}: " * (count > 1)
            for name, run in checks.items():
                trial.reseed(name)
                try:
                    run(trial)
                except CaveatError as error:
                    faults.append(Fault(name, f"{place}{error}", is_warning=True))
                except (MismatchError, opreg.OpregError) as error:
                    return [*faults, Fault(name, f"{place}{error}")]
    return faults
