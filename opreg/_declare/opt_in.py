"""Keeps from a kernel the inputs, parameters and values that its author may not have known.

A kernel written before `residual` existed would ignore one, and give a wrong result in silence.
So whatever a declaration marks as opt-in reaches only the kernels that name it in `requires`.
"""

from collections.abc import Iterator

from opreg._declare.conditions import OneOf, matches
from opreg._declare.kernel import Kernel
from opreg._declare.operator import Operator
from opreg._problem import Problem


def missing_opt_ins(operator: Operator, kernel: Kernel, problem: Problem) -> Iterator[str]:
    """Yield a reason for each opt-in thing that the problem has and the kernel does not name."""

    def tests(*names: str) -> list[OneOf]:
        return [test for each in kernel.requires for test in each._tests() if test.name in names]

    for declared in operator.inputs:
        if declared.opt_in and declared.name in problem.inputs and not tests(declared.name):
            yield f"takes no {declared.name}"
    for param in operator.params:
        if not param.opt_in and not param.opt_in_values:
            continue
        found, spellings = problem.params[param.name], (param.name, *param.aliases)
        if param.opt_in and not matches(param.default, found) and not tests(*spellings):
            yield f"needs {param.name} {param.default}, got {found}"
        elif found in param.opt_in_values and not any(
            found in test.resolve(operator)[1] for test in tests(*spellings)
        ):
            yield f"does not name {param.name} {found}"
