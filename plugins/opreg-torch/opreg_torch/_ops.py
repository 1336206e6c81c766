"""The four operators, on PyTorch's forward, transposed and weight-gradient convolutions."""

from typing import Any

import numpy as np
import torch

import opreg
from opreg.activation import activate
from opreg.convolution import Geometry
from opreg.extend import Array
from opreg_torch._settings import torch_settings


class _TorchOp(opreg.Op):
    """Shows PyTorch channels-first views of the arrays, which share their memory."""

    def __init__(self, problem: opreg.Problem) -> None:
        self.problem, self.geometry = problem, Geometry.of(problem)
        self.workspace = int(np.prod(problem.output.shape)) * problem.output.dtype.itemsize

    def fill(self, out: torch.Tensor, *inputs: torch.Tensor) -> None:
        raise NotImplementedError

    def pack(self, name: str, array: Array) -> torch.Tensor:
        return self._tensor(array)

    def compute(self, out: Array, *inputs: Any) -> None:
        tensors = [x if isinstance(x, torch.Tensor) else self._tensor(x) for x in inputs]
        target = self._tensor(out)
        with torch_settings(self.problem.num_threads):
            # With no channels PyTorch gives no filters either, and it refuses an empty image.
            if all(tensor.numel() for tensor in tensors):
                self.fill(target, *tensors)
            else:
                _fill_with_bias(target, *tensors[2:])
        activate(out, self.problem.params)

    def _tensor(self, array: Array) -> torch.Tensor:
        # PyTorch has no read-only tensors, and warns of an array that it cannot write.
        tensor = torch.from_numpy(array if array.flags.writeable else array.copy())
        return tensor.movedim(-1, 1) if self.geometry.channels_last and array.ndim > 1 else tensor

    def conv_arguments(self, pad: list[int], transposed: bool = False) -> tuple[Any, ...]:
        """Return the arguments that ATen's convolutions take after their tensors."""
        geometry = self.geometry
        no_adj = [0] * geometry.rank
        return geometry.stride, pad, geometry.dilate, transposed, no_adj, geometry.groups


def _fill_with_bias(out: torch.Tensor, bias: torch.Tensor | None = None) -> None:
    out.movedim(1, -1)[...] = 0 if bias is None else bias


def _barred_from_winograd(weight: torch.Tensor) -> torch.Tensor:
    """On ARM, PyTorch runs a depthwise 3x3 weight by Winograd's transform, if it is contiguous."""
    return weight.mT.contiguous().mT if weight.shape[1:] == (1, 3, 3) else weight


class _Forward(_TorchOp):
    def fill(self, out: torch.Tensor, *inputs: torch.Tensor) -> None:
        data, weight, bias = inputs[0], inputs[1], (*inputs, None)[2]
        arguments = self.conv_arguments([before for before, _ in self.geometry.pad])
        out.copy_(torch.ops.aten.convolution(data, _barred_from_winograd(weight), bias, *arguments))


class _Transposed(_TorchOp):
    """PyTorch crops what both sides have in common. The rest is cropped or extended here."""

    def __init__(self, problem: opreg.Problem) -> None:
        super().__init__(problem)
        geometry = self.geometry
        self._pad: list[int] = []
        self._source: list[slice] = []
        self._target: list[slice] = []
        for axis, (size, (before, _)) in enumerate(zip(geometry.image, geometry.pad, strict=True)):
            whole = (geometry.result[axis] - 1) * geometry.stride[axis] + geometry.span[axis]
            common = max(0, min(before, whole - before - size))
            first = max(0, before)
            count = max(0, min(whole, before + size) - first)
            self._pad.append(common)
            self._source.append(slice(first - common, first - common + count))
            self._target.append(slice(first - before, first - before + count))

    def fill(self, out: torch.Tensor, *inputs: torch.Tensor) -> None:
        data, weight, bias = (*inputs, None)[:3]
        result = torch.ops.aten.convolution(
            data, weight, bias, *self.conv_arguments(self._pad, True)
        )
        covered = out[..., *self._target]
        if covered.shape != out.shape:
            _fill_with_bias(out, bias)
        covered.copy_(result[..., *self._source])


class _WeightGradient(_TorchOp):
    def fill(self, out: torch.Tensor, *inputs: torch.Tensor) -> None:
        grad, data = inputs
        arguments = self.conv_arguments([before for before, _ in self.geometry.pad])
        # `out` stands in for the weight, of which only the shape and the layout are read.
        _, result, _ = torch.ops.aten.convolution_backward(
            grad, data, out, None, *arguments, [False, True, False]
        )
        out.copy_(result)


OPS: dict[str, type[_TorchOp]] = {
    "Convolution": _Forward,
    "Deconvolution": _Transposed,
    "ConvolutionBackwardData": _Transposed,
    "ConvolutionBackwardWeight": _WeightGradient,
}
