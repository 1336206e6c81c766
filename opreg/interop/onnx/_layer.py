"""Works out the `Problem` that `OPS` would run for one node, without running the model."""

from typing import NamedTuple

import onnx

from opreg import ParamError, Problem, TensorSpec
from opreg._dispatch.explain import read_question
from opreg.extend import brief, current_settings, naming
from opreg.interop.onnx._engine.report import Row
from opreg.interop.onnx._lowering.windows import call_of
from opreg.interop.onnx._reading.protos import label_of, name_of
from opreg.interop.onnx._specs import Scope, is_sized, spec_of


class Layer(NamedTuple):
    """One convolution node of a model.

    If its sizes are known, `problem` is set. Otherwise `unsized` names the tensor whose size is
    missing. `step` is what a Session makes of the node, if it runs it in the registry.
    """

    name: str
    op_type: str
    data: TensorSpec
    weight: TensorSpec
    problem: Problem | None
    unsized: str | None
    step: Row | None = None

    @property
    def call(self) -> Problem | None:
        """The problem that really runs."""
        return self.step.problem if self.step else self.problem


def layer_of(node: onnx.NodeProto, tensors: Scope) -> Layer:
    name = name_of(node)
    with naming(label_of(node)):
        if len(node.input) < 2 or not all(node.input[:2]):
            raise ParamError(f"needs data and a weight, got the inputs {brief(list(node.input))}")
        data, weight = (
            spec_of(tensors[each]) if each in tensors else TensorSpec(None)
            for each in node.input[:2]
        )
        for tensor, spec in zip(node.input, (data, weight), strict=False):
            if not is_sized(spec):
                return Layer(name, node.op_type, data, weight, None, str(tensor))
        if linked := [each.name for each in node.attribute if each.ref_attr_name]:
            raise ParamError(f"{brief(linked)} refer to the attributes of no function")
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute if a.type}
        call = call_of(node.op_type, attributes, data, weight)
        shapes = {"data": data.shape, "weight": weight.shape}
        if node.op_type != "ConvInteger" and any(node.input[2:3]):
            is_transposed = node.op_type == "ConvTranspose"
            filters = (
                weight.shape[1] * call.params["num_group"] if is_transposed else weight.shape[0]
            )
            bias = spec_of(tensors[node.input[2]]) if node.input[2] in tensors else None
            shapes["bias"] = bias.shape if bias and is_sized(bias) else (filters,)
        arguments = {key: TensorSpec(shape, call.dtype) for key, shape in shapes.items()}
        if node.op_type == "ConvInteger":
            arguments |= {"data": data, "data_zero_point": TensorSpec((), data.dtype)}
        with call.configured():
            problem, _ = read_question(
                call.operator, (), arguments | call.params, current_settings(), list(shapes)[1:]
            )
    return Layer(name, node.op_type, data, weight, problem, None)
