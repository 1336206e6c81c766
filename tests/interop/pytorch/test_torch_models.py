"""Whole models: training, and the transforms and compilers that work above PyTorch's kernels."""

import copy
import io

import pytest
import torch
from both_ways import assert_same, both_ways, operators, with_gradients
from test_docs import run_examples
from torch import nn

import opreg
from opreg.interop.torch import disable, enable

FORWARD = {"Convolution", "Deconvolution"}
EVERY = FORWARD | {"ConvolutionBackwardData", "ConvolutionBackwardWeight"}

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")


@pytest.fixture
def model():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"),
        nn.Tanh(),
        nn.Conv2d(8, 8, 3, 2, 1, groups=8),
        nn.Tanh(),
        nn.ConvTranspose2d(8, 3, 4, 2, 1),
    )


@pytest.fixture
def images():
    return torch.randn(4, 3, 12, 12)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_training_reaches_the_same_loss(model, images, memory_format):
    target, losses = nn.functional.avg_pool2d(images, 3, 1, 1), []

    def train():
        student = copy.deepcopy(model).to(memory_format=memory_format)
        optimizer = torch.optim.SGD(student.parameters(), 0.3, momentum=0.9)
        for _ in range(60):
            optimizer.zero_grad()
            losses.append(nn.functional.mse_loss(student(images), target))
            losses[-1].backward()
            optimizer.step()
        return [losses[-1], *student.parameters()]

    assert operators(both_ways(train)) == EVERY
    assert losses[-1] < losses[0] / 2


def test_autocast(model, images):
    def run():
        with torch.autocast("cpu"):
            output = model(images)
        return [each.bfloat16() for each in with_gradients(output, [model[0].weight])]

    assert {call.problem.output.dtype.name for call in both_ways(run)} == {"bfloat16"}


def test_vmap_gives_the_gradient_of_each_sample(model, images):
    def loss(parameters, image):
        return torch.func.functional_call(model, parameters, image).square().sum()

    gradients = torch.vmap(torch.func.grad(loss), in_dims=(None, 0))
    calls = both_ways(lambda: gradients(dict(model.named_parameters()), images).values())
    assert operators(calls) == EVERY


def test_forward_mode(model, images):
    assert (
        operators(both_ways(lambda: torch.func.jvp(model, (images,), (images.cos(),)))) == FORWARD
    )


def saved_and_loaded(module):
    file = io.BytesIO()
    torch.jit.save(module, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


CONVERSIONS = {
    "script": lambda model, _: saved_and_loaded(torch.jit.script(model)),
    "trace": lambda model, example: saved_and_loaded(torch.jit.trace(model, example)),
    "export": lambda model, example: torch.export.export(model, (example,)).module(),
    "compile": lambda model, _: torch.compile(model, backend="aot_eager", fullgraph=True),
}


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_a_converted_model_runs_on_opreg_and_without_it(model, images, convert):
    def run(module):
        return with_gradients(module(images), list(module.parameters()))

    theirs = run(model)
    enable()
    converted = convert(model, torch.zeros_like(images))
    with opreg.trace() as calls:
        assert_same(run(converted), theirs)
    assert operators(calls) == EVERY
    disable()
    assert_same(run(converted), theirs)


def test_the_compiler_stays_out_of_a_layer_that_it_leaves_to_python(model, images):
    graphs = []

    @torch.compiler.disable(recursive=False)
    def uncompiled(data):
        return torch.conv2d(data, model[0].weight)

    compiled = torch.compile(lambda x: uncompiled(x), backend=lambda g, _: graphs.append(g) or g)
    assert len(both_ways(lambda: [compiled(images)])) == 1
    assert not graphs


def test_the_manuals_examples_run(tmp_path):
    run_examples("docs/pytorch.md", tmp_path)
