"""The passes that prepare a model's graph. They hold for inputs of any size."""

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from opreg.interop.onnx._passes.choose_layouts import ChooseLayouts
from opreg.interop.onnx._passes.fold_constants import FoldConstants
from opreg.interop.onnx._passes.fold_pads import FoldPads
from opreg.interop.onnx._passes.fold_scales import FoldScales
from opreg.interop.onnx._passes.fuse_activations import FuseActivations
from opreg.interop.onnx._passes.fuse_attention import FuseAttention
from opreg.interop.onnx._passes.fuse_elementwise import FuseElementwise
from opreg.interop.onnx._passes.fuse_normalizations import FuseNormalizations
from opreg.interop.onnx._passes.fuse_residuals import FuseResiduals
from opreg.interop.onnx._passes.leave_to_runtime import LeaveLightScans, LeaveLowBitProducts
from opreg.interop.onnx._passes.quantized import may_be_a_weight, quantized_passes
from opreg.interop.onnx._passes.restate_cast_like import RestateCastLike
from opreg.interop.onnx._passes.restate_cross_entropy import RestateCrossEntropy
from opreg.interop.onnx._passes.restate_gemm import RestateGemm
from opreg.interop.onnx._passes.spread_types import SpreadTypes


def optimise(model: ir.Model) -> None:
    """Change a model in place. Afterwards it is for the engine alone, and no longer valid ONNX."""
    for each in (
        RemoveUnusedNodesPass(),
        SpreadTypes(),
        RestateCastLike(),
        LeaveLightScans(),
        FoldConstants(keeps=may_be_a_weight),
        LeaveLowBitProducts(),
        RestateCrossEntropy(),
        RestateGemm(),
        *quantized_passes(model),
        FuseAttention(),
        FuseNormalizations(),
        FoldPads(),
        FoldScales(),
        FuseResiduals(),
        FuseActivations(),
        FuseElementwise(),
        ChooseLayouts(),
    ):
        each(model)
