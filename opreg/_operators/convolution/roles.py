"""Relates each operator's arrays to those of the forward convolution.

A forward convolution takes an image and a weight to a result. An array's role is the one of those
three whose shape it has: a Deconvolution's data has the role "result", and its output "image".
"""

from typing import Any, Literal, NamedTuple

import opreg
from opreg import Problem, TensorSpec
from opreg._operators.common.windows import laid_out
from opreg._operators.convolution.geometry import Geometry

Role = Literal["image", "weight", "result"]


class Roles(NamedTuple):
    """The roles of an operator's inputs, by name, and of its output. See also `role_of`."""

    inputs: dict[str, Role]
    output: Role


_FORWARD: dict[str, Role] = {"data": "image", "weight": "weight"}

ROLES = {
    "Convolution": Roles(_FORWARD, "result"),
    "GroupConvolution": Roles(_FORWARD, "result"),
    "QuantizedConvolution": Roles(_FORWARD, "result"),
    "DynamicQuantizedConvolution": Roles(_FORWARD, "result"),
    "IntegerConvolution": Roles(_FORWARD, "result"),
    "Deconvolution": Roles({"data": "result", "weight": "weight"}, "image"),
    "ConvolutionBackwardData": Roles({"grad": "result", "weight": "weight"}, "image"),
    "ConvolutionBackwardWeight": Roles({"grad": "result", "data": "image"}, "weight"),
    "Adder": Roles(_FORWARD, "result"),
    "AdderBackwardData": Roles({"grad": "result", **_FORWARD}, "image"),
    "AdderBackwardWeight": Roles({"grad": "result", **_FORWARD}, "weight"),
    "AdderDataTangent": Roles({"tangent": "image", **_FORWARD}, "result"),
    "AdderWeightTangent": Roles({"tangent": "weight", **_FORWARD}, "result"),
}


def role_of(problem: Problem, name: str) -> Role | None:
    """Return the role of any input. A residual has the output's, and a bias has none."""
    roles = ROLES[problem.operator]
    return roles.output if name == "residual" else roles.inputs.get(name)


def resized(
    problem: Problem, g: Geometry, dtype: Any = None, constants: Any = None, **params: Any
) -> Problem:
    """Restate a problem with the sizes `g`. Of `params`, those that it lacks are left out."""
    shapes = {
        "image": laid_out(g.channels_last, g.batch, g.groups * g.channels, g.image),
        "weight": laid_out(g.channels_last, g.groups * g.filters, g.channels, g.kernel),
        "result": laid_out(g.channels_last, g.batch, g.groups * g.filters, g.result),
    }
    bias = (g.groups * (g.filters if ROLES[problem.operator].output == "result" else g.channels),)
    inputs = {
        name: TensorSpec(
            shapes[role] if (role := role_of(problem, name)) else bias, dtype or spec.dtype
        )
        for name, spec in problem.inputs.items()
    }
    old = Geometry.of(problem)
    for name in ("stride", "dilate", "data_dilate", "pad"):
        if getattr(g, name) != getattr(old, name):
            params[name] = getattr(g, name)
    params |= {"adj": 0} if "pad" in params else {}
    params |= {"kernel": g.kernel, "num_filter": None, "data_shape": shapes["image"]}
    params["num_group"] = g.groups
    params["layout"] = "channels_last" if g.channels_last else "channels_first"
    known = {name: value for name, value in params.items() if name in problem.params}
    return opreg.restate(problem, inputs=inputs, params=known, constants=constants)
