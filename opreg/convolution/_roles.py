"""Which array of the forward convolution each operator's inputs and output are shaped like."""

from typing import Literal, NamedTuple

Role = Literal["image", "weight", "result"]


class Roles(NamedTuple):
    """A bias has no role, and is left out of `inputs`."""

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
    "_AdderBackwardData": Roles({"grad": "result", **_FORWARD}, "image"),
    "_AdderBackwardWeight": Roles({"grad": "result", **_FORWARD}, "weight"),
    "_AdderDataTangent": Roles({"tangent": "image", **_FORWARD}, "result"),
    "_AdderWeightTangent": Roles({"tangent": "weight", **_FORWARD}, "result"),
}
