"""Teaches autograd to differentiate any operator, in reverse and in forward mode.

`run` calls an operator, and autograd treats it as a primitive: one step with a known derivative.
That derivative comes from `opreg.backward`, whose rules call operators again. Those calls come back
through `run`, so derivatives of any order work.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import autograd.builtins
import autograd.numpy as anp
import numpy as np
from autograd.core import make_vjp
from autograd.extend import defjvp_argnums, defvjp_argnums, primitive
from autograd.tracer import getval

import opreg
from opreg.interop._autograd_namespace import astype


class _Outputs(tuple[Any, ...]):
    """The result of an operator that has several outputs."""


class _TracedOutputs(autograd.builtins.SequenceBox):  # type: ignore[misc]
    def __getitem__(self, index: Any) -> Any:
        """Give whole numbers as plain arrays, since autograd cannot index by a traced one."""
        item = super().__getitem__(index)
        return getval(item) if hasattr(item, "dtype") and item.dtype.kind in "biu" else item


_TracedOutputs.register(_Outputs)
autograd.builtins.TupleVSpace.register(_Outputs)


def _config_of(call: opreg.ForeignCall) -> AbstractContextManager[None]:
    """Restore the settings of the forward call, whose `with` block may have ended."""
    return opreg.config(**{**call.config, "num_threads": call.problem.num_threads})


def _keywords(call: opreg.ForeignCall, arrays: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(call.inputs, arrays, strict=True), **call.problem.params)


def _run(call: opreg.ForeignCall, *arrays: Any) -> Any:
    with _config_of(call):
        result: Any = opreg.invoke(call.problem.operator, **_keywords(call, arrays))
    return _Outputs(result) if isinstance(result, tuple) else result


def _conjugated(array: Any) -> Any:
    return anp.conj(array) if anp.iscomplexobj(array) else array


def _make_pull_back(
    argnums: Sequence[int], _output: Any, arguments: Sequence[Any], _options: Any
) -> Callable[[Any], list[Any]]:
    """Reverse mode: return a function from the output's gradient to the inputs' gradients."""
    call, *arrays = arguments
    wrt = [list(call.inputs)[number - 1] for number in argnums]
    keywords = _keywords(call, arrays)

    def pull_back(grad: Any) -> list[Any]:
        # autograd wants the plain transpose, so undo the conjugations of `backward`.
        grads = call.problem.join(map(_conjugated, call.problem.split(grad)))
        with _config_of(call):
            found = opreg.backward(call.problem.operator, grads, wrt=wrt, **keywords)
        return [_conjugated(found[name]) for name in wrt]

    return pull_back


def _push_forward(
    argnums: Sequence[int],
    tangents: Sequence[Any],
    output: Any,
    arguments: Sequence[Any],
    options: Any,
) -> Any:
    """Forward mode: return the change in the output, given `tangents`, the changes in the inputs.

    This is the transpose of the pull-back, so it is found by differentiating that. The pull-back is
    linear, so any point will do, and zeros are used.
    """
    pull_back = _make_pull_back(argnums, output, arguments, options)
    problem = arguments[0].problem
    zeros = tuple(np.zeros(each.shape, each.dtype) for each in problem.outputs)

    def pulled(grads: Any) -> Any:
        # Returning `grads` too, with a tangent of 0, stops autograd warning if all gradients are 0.
        return autograd.builtins.tuple([grads, *pull_back(problem.join(grads))])

    changes = make_vjp(pulled, zeros)[0]((zeros, *tangents))
    cast = [astype(changes[at], each.dtype) for at, each in enumerate(zeros)]
    return autograd.builtins.tuple(cast) if isinstance(problem.output, tuple) else cast[0]


run = primitive(_run)
defvjp_argnums(run, _make_pull_back)
defjvp_argnums(run, _push_forward)
