import pytest
import torch

import opreg.interop.torch


@pytest.fixture(autouse=True)
def _pytorch_as_it_was():
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    yield
    opreg.interop.torch.disable()
    torch.set_num_threads(threads)
