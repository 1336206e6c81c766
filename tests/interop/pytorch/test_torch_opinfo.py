"""The convolution samples of OpInfo, the database that PyTorch tests its own operators on."""

import pytest
import torch
from both_ways import both_ways, with_gradients
from torch.testing._internal.common_methods_invocations import op_db

import opreg.interop.torch

NAMES = [f"nn.functional.conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)]
INFO = {info.name: info for info in op_db if info.name in NAMES}
# Each dtype, and the highest order of gradient that is checked in it.
ORDERS = {torch.float64: 2, torch.float32: 1, torch.float16: 1, torch.bfloat16: 1}

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@pytest.mark.parametrize("dtype", ORDERS, ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_results_and_gradients(name, dtype):
    samples = list(INFO[name].sample_inputs("cpu", dtype, requires_grad=True))
    assert samples
    for sample in samples:

        def run(sample=sample):
            inputs = [x for x in (sample.input, *sample.args) if torch.is_tensor(x)]
            output = INFO[name](sample.input, *sample.args, **sample.kwargs)
            return with_gradients(output, inputs, ORDERS[dtype])

        calls = both_ways(run)
        assert len(calls) >= 3 or not sample.input.numel(), sample


@pytest.mark.parametrize("name", [name for name in NAMES if INFO[name].error_inputs_func])
def test_bad_calls_raise_pytorchs_errors(name):
    opreg.interop.torch.enable()
    for bad in INFO[name].error_inputs("cpu"):
        sample = bad.sample_input
        with pytest.raises(bad.error_type, match=bad.error_regex):
            INFO[name](sample.input, *sample.args, **sample.kwargs)
