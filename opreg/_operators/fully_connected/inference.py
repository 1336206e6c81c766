"""Infers the shapes and the dtype of FullyConnected. Any size may be unknown."""

import math

from opreg import ShapeError, TensorSpec
from opreg._operators.common.layers.inference import (
    Inputs,
    Params,
    agree,
    settle_bias,
    shape_of,
    write_back,
)
from opreg._operators.common.windows.shapes import Sizes


def _features_in(sizes: Sizes | None) -> int | None:
    if sizes is None or (None in sizes and 0 not in sizes):
        return None
    return math.prod(size or 0 for size in sizes)


def _completed(sizes: Sizes, features: int | None, of_data: str, of_weight: str) -> Sizes:
    """Fill in an axis of the data's features, if it is the only unknown one."""
    known = math.prod(size for size in sizes if size is not None)
    if features is None or None not in sizes or not known:
        return sizes
    if features % known:
        raise ShapeError(
            f"{of_weight} takes {features} features, but {of_data} has a multiple of {known}"
        )
    if sizes.count(None) > 1:
        return sizes
    return tuple(features // known if size is None else size for size in sizes)


def infer(inputs: Inputs, params: Params) -> TensorSpec:
    data, weight = shape_of(inputs, "data"), shape_of(inputs, "weight")
    of_data, of_weight = f"data {data}", f"weight {weight}"
    if data == ():
        raise ShapeError("data must have at least one axis, got shape ()")
    if weight is not None and len(weight) != 2:
        raise ShapeError(f"weight must be (num_hidden, features), got shape {weight}")
    hidden, features = weight or (None, None)
    hidden = params["num_hidden"] = agree(
        "the number of hidden units",
        (of_weight, hidden),
        ("num_hidden", params["num_hidden"]),
        ("the length of bias", settle_bias(inputs, params)),
    )
    output: Sizes | None = (None, hidden) if params["flatten"] else None
    if data is not None:
        split = 1 if params["flatten"] else -1
        rows, rest = data[:split], data[split:]
        features = agree(
            "the number of features",
            (f"{of_data} with flatten {params['flatten']}", _features_in(rest)),
            (of_weight, features),
        )
        data, output = (*rows, *_completed(rest, features, of_data, of_weight)), (*rows, hidden)
    shapes = {"data": data, "weight": (hidden, features)}
    return write_back(inputs, params, shapes, output, bias_size=hidden)
