"""Drawn nodes and small graphs, against ONNX Runtime. For a longer hunt, set DRAWS=500."""

import os
from contextlib import suppress

import onnx.printer
import pytest
from graph_draws import drawn_graph
from node_draws import DRAWERS, drawn
from onnx_judges import disagreement, opinions
from onnx_peer import peer_of

import opreg
from opreg.interop.onnx import Session
from opreg.interop.onnx._lowering.table import _TABLE

pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.judged_by("onnx", "1.22")
DRAWS = int(os.getenv("DRAWS", "10"))


def check(seed, model, feeds, judgements):
    """Most seeds leave out the compiled kernels, which take a while for each new variant."""
    with opreg.config(backend="numpy" if seed % 10 else None):
        results = Session(model).run(None, feeds)
    complaint = disagreement(results, judgements)
    assert not complaint, f"seed {seed}: {complaint}\n{onnx.printer.to_text(model)}\n{feeds}"
    return results


def test_every_type_that_has_a_lowering_is_drawn():
    assert not {op_type for domain, op_type in _TABLE if not domain} - DRAWERS.keys()


@pytest.mark.parametrize("op_type", DRAWERS)
def test_a_node(op_type):
    judged = 0
    for seed in range(20 * DRAWS):
        _, model, feeds = drawn(op_type, seed)
        if judgements := opinions(model, feeds):
            results = check(seed, model, feeds, judgements)
            inferred = onnx.shape_inference.infer_shapes(model).graph.output
            for result, stated in zip(results, inferred, strict=True):
                code = onnx.helper.np_dtype_to_tensor_dtype(result.dtype)
                assert stated.type.tensor_type.elem_type in (code, 0), f"seed {seed}"
            if (judged := judged + 1) == DRAWS:
                return
    pytest.fail(f"ONNX Runtime ran only {judged} of the draws")


def test_small_graphs_that_nearly_fuse():
    judged = 0
    for seed in range(15 * DRAWS):
        (model, feeds), judgements = drawn_graph(seed), []
        with suppress(Exception):  # a spoilt graph may be invalid
            judgements.append(peer_of(model).run(None, feeds))
        if judgements:
            check(seed, model, feeds, judgements)
            judged += 1
    assert judged > 10 * DRAWS
