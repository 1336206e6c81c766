"""Sets PyTorch up for one call, and leaves it as it was found."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from opreg.extend import ForkSafeLock

_lock = ForkSafeLock()


@contextmanager
def torch_settings(num_threads: int) -> Iterator[None]:
    """Calls that must change a process-wide setting take turns. The others run side by side."""
    with ExitStack() as stack:
        stack.enter_context(_lock)
        before = torch.get_num_threads()
        # Without oneDNN, PyTorch gives large batches to NNPACK, whose transforms spread a NaN.
        has_onednn = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
        if before == num_threads and has_onednn:
            stack.close()
        else:
            stack.enter_context(torch.backends.nnpack.flags(enabled=False))
            stack.callback(torch.set_num_threads, before)
            torch.set_num_threads(num_threads)
        with torch.autocast("cpu", enabled=False):
            yield
