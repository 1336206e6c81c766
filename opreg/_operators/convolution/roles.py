"""Relates each operator's arrays to those of the forward convolution.

A forward convolution takes an image and a weight to a result. An array's role is the one of those
three whose shape it has: a Deconvolution's data has the role "result", and its output "image".
"""

from typing import Literal, NamedTuple

from opreg import Problem

Role = Literal["image", "weight", "result"]


class Roles(NamedTuple):
    """The roles of an operator's inputs, by name, and of its output. See also `role_of`."""

    inputs: dict[str, Role]
    output: Role


_FORWARD: dict[str, Role] = {"data": "image", "weight": "weight"}

ROLES = {
    "Convolution": Roles(_FORWARD, "result"),
    "GroupConvolution": Roles(_FORWARD, "result"),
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
