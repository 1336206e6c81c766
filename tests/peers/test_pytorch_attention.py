"""Attention against PyTorch, and a Session on attention as PyTorch's two exporters write it."""

import io

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose
from onnx.reference import ReferenceEvaluator
from torch.nn.functional import scaled_dot_product_attention as sdpa

import opreg
from opreg.interop.onnx import Session


def draw(queries, keys):
    generator = torch.Generator().manual_seed(0)
    shapes = (2, 4, queries, 8), (2, 2, keys, 8), (2, 2, keys, 8), (2, 1, queries, keys)
    q, k, v, noise = (torch.randn(shape, generator=generator) for shape in shapes)
    sees = noise > -0.5
    sees[1, 0, 2] = False
    return q, k, v, sees


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("fill", [None, False, -np.inf, torch.finfo().min])
@pytest.mark.parametrize("lengths", [(5, 7), (7, 5)])
def test_the_operator_agrees(lengths, fill, causal):
    q, k, v, sees = draw(*lengths)
    mask = None if fill is None else torch.where(sees, 0.0, fill) if fill else sees
    want = sdpa(q, k, v, mask, is_causal=causal, enable_gqa=True)
    arrays = (None if x is None else x.numpy() for x in (q, k, v, mask))
    assert_allclose(opreg.nd.Attention(*arrays, causal=causal), want, atol=1e-5)


class Spellings(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = torch.nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, q, k, v, sees):
        keys, values = (x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2) for x in (k, v))
        scores = q @ keys.transpose(2, 3) / q.shape[-1] ** 0.5
        eager = scores.masked_fill(~sees, torch.finfo().min).softmax(-1, torch.float32) @ values
        x, y, padding = q[:, 0], k[:, 0], ~sees[:, 0, 0]
        return (
            eager,
            sdpa(q + 1, keys, values, sees),
            sdpa(q + 2, keys, values, is_causal=True),
            sdpa(q + 3, keys, values, torch.where(sees, 0.0, -1e4), scale=0.2),
            self.heads(x, y, y, padding, need_weights=False)[0],
            self.heads(x + 1, y, y, padding)[0],
        )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("dynamo", "opset"), [(False, 17), (True, 20), (True, 23)])
def test_a_session_recognises_what_an_exporter_writes(dynamo, opset):
    model, names = Spellings().eval(), ["q", "k", "v", "sees"]
    axes = dict(zip(names, [{2: "L"}, {2: "S"}, {2: "S"}, {2: "L", 3: "S"}], strict=True))
    options = {"dynamic_shapes" if dynamo else "dynamic_axes": axes, "opset_version": opset}
    file = None if dynamo else io.BytesIO()
    made = torch.onnx.export(model, draw(5, 7), file, input_names=names, dynamo=dynamo, **options)
    exported = made.model_proto if dynamo else onnx.load_from_string(file.getvalue())
    feeds = {name: x.numpy() for name, x in zip(names, draw(5, 7), strict=True)}
    with opreg.trace() as calls:
        results = Session(exported).run(None, feeds)
    # The nodes are the judge, since an exporter may change what a fully masked row gives.
    for got, want in zip(results, ReferenceEvaluator(exported).run(None, feeds), strict=True):
        assert_allclose(got, want, atol=1e-5)
    assert [call.problem.operator for call in calls].count("Attention") == len(results)
