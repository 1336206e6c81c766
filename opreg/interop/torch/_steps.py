"""One planned call of an operator, which takes tensors and returns one."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from propcache import cached_property

from opreg import NoKernelError, ParamError, ShapeError, TensorSpec
from opreg.extend import (
    Plan,
    PlanCache,
    Plans,
    Settings,
    current_settings,
    lent_openmp,
    on_change,
    registry,
)
from opreg.interop.torch import _team
from opreg.interop.torch._tensors import Layout
from opreg.interop.torch._weights import Packer

logger = logging.getLogger("opreg")

_plans = Plans()
# What runs each kind of call that has been seen. False means PyTorch.
_runners: PlanCache[Any] = PlanCache()
_has_onednn_on = torch._C._get_mkldnn_enabled


def forget_plans() -> None:
    _plans.clear()
    _runners.clear()


on_change(forget_plans)


class Declined(Exception):
    """Says why opreg leaves a call to PyTorch, which then runs it or raises its own error."""


def planned(what: str, plan: Callable[..., Any], tensors: Sequence[Any], *options: Any) -> Any:
    """Return `plan(tensors, settings, *options)`, made once, or False if the call is PyTorch's."""
    settings = current_settings()
    if not settings.follows_tunings:
        return False  # one of opreg's kernels is calling PyTorch, and would get its own call back
    threads = torch.get_num_threads()
    # Whether oneDNN is on bears on the memory format that PyTorch would give.
    parts = [settings, threads, _has_onednn_on(), options]
    for tensor in tensors:
        if tensor is not None:
            parts += (tensor.shape, tensor.stride(), tensor.dtype)
    runner: Any = _runners.get(key := tuple(parts))
    if runner is None:
        settings = Settings(settings.backend, settings.accuracy, threads, threads_are_set=True)
        try:
            runner = plan(tensors, settings, *options)
        except Declined as reason:
            shapes = [tuple(tensor.shape) for tensor in tensors if tensor is not None]
            logger.info("PyTorch keeps the %s of %s: %s", what, shapes, reason)
            runner = False
        _runners.put(key, runner, runner.nbytes if runner else 0)
    return runner


def _plan(
    operator: str,
    specs: dict[str, TensorSpec],
    params: dict[str, Any],
    settings: Settings,
    constants: list[str],
) -> Plan:
    registry().check_backend(operator, settings.backend)
    try:
        plan = _plans.get(registry().operator(operator), specs, params, settings, constants)
    except (NoKernelError, ParamError, ShapeError) as error:
        raise Declined(str(error)) from None
    if 0 in plan.problem.output.shape:
        raise Declined("the output is empty")
    return plan


class Step:
    """Plans an operator for tensors that have the shapes, strides and dtype of `inputs`.

    With `keeps_weight`, the second input's packed form is reused while that input is unchanged.
    """

    def __init__(
        self,
        operator: str,
        inputs: Mapping[str, Any],
        params: dict[str, Any],
        settings: Settings,
        keeps_weight: bool = False,
    ) -> None:
        is_last, dtype = params.get("layout") == "channels_last", next(iter(inputs.values())).dtype
        layouts = {name: Layout(tensor.shape, dtype, is_last) for name, tensor in inputs.items()}
        self._views = [
            layout.view if layout.fits(inputs[name]) else layout.view_of_copy
            for name, layout in layouts.items()
        ]
        specs = {name: layout.spec for name, layout in layouts.items()}
        self._make_plan, self._settings = partial(_plan, operator, specs, params), settings
        self._plan = self._make_plan(settings, ["weight"] if keeps_weight else [])
        self.kernel = self._plan.kernel
        self._packer = Packer(self._plan) if keeps_weight else None
        self._output = Layout.of_array(self._plan.problem.output.shape, dtype, is_last)
        self._has_threads, self.nbytes = settings.num_threads > 1, self._plan.nbytes

    @cached_property
    def _plan_for_fresh_weight(self) -> Plan | None:
        """The same kernel, so that the rounding does not depend on whether the weight is kept."""
        with suppress(Declined):  # it may take only constant weights
            return self._make_plan(self._settings._replace(backend=self.kernel.name), [])
        return None

    def _with_weight(self, packer: Packer, weight: Any) -> tuple[Plan, Any]:
        """Return the plan for a weight that may be new or have changed, and what to give it."""
        array = self._views[1](weight)
        if (packed := packer.packed(weight, array)) is not None:
            return self._plan, packed
        if self._plan_for_fresh_weight is not None:
            return self._plan_for_fresh_weight, array
        return self._plan, self._plan.pack("weight", array)

    def __call__(self, *tensors: Any) -> Any:
        """Run the operator. A last tensor that was not planned for, an absent bias, is ignored."""
        plan, views, packer = self._plan, self._views, self._packer
        result, arrays = self._output.empty(), [views[0](tensors[0]), None]
        if len(views) > 2:
            arrays.append(views[2](tensors[2]))
        token = lent_openmp.set(_team.entry_points) if self._has_threads else None
        try:
            if packer is None:
                arrays[1] = views[1](tensors[1])
            elif (packed := packer.unchanged(tensors[1])) is not None:
                arrays[1] = packed
            else:
                plan, arrays[1] = self._with_weight(packer, tensors[1])
            plan.fill(self._output.view(result), arrays)
        finally:
            if token is not None:
                lent_openmp.reset(token)
        return result
