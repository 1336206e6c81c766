"""Absurd calls are refused with opreg's own errors, in a process whose memory is capped."""

import sys

import pytest
from processes import assert_quiet_success, run

CALLS = {
    "invoke('Convolution', x, w, pad=10**6)": "more memory than there is",
    "invoke('Convolution', x, w, pad=30000)": "more memory than there is",
    "invoke('Convolution', x, w, pad=10**5, stride=10**5, pad_mode='reflect')": "more memory",
    "invoke('Deconvolution', x, w, target_shape=10**9)": "more memory than there is",
    "invoke('Convolution', vast, w, stride=10**6)": "more memory than there is",
    "bind('Convolution', weight=vast)": "more memory than there is",
    "backward('Convolution', x[..., :1, :1], vast, w, stride=10**6)": "more memory than there is",
    "invoke('Convolution', x, w, pad=2**40)": "2**63 elements",
    "invoke('Convolution', x, w, stride=10**5000)": "64 bits",
    "invoke('Convolution', x, w, stride='(' * 10**7)": "1024 characters",
    "invoke('Convolution', x, w, stride='(' * 1000)": "4 deep",
    "invoke('Convolution', x, w, stride=endless)": "4 deep",
    "invoke('Convolution', x, w, stride=[[[[1] * 60] * 60] * 60] * 60)": "64 items",
    "invoke('Convolution', x, w, stride=range(10**12))": "64 items",
    "invoke('Convolution', x, w, workspace=1e308)": "at most",
    "invoke('Convolution', endless, w)": "not a rectangular array",
    "infer('Convolution', (1,) * 9)": "1 to 6 spatial axes",
    "infer('Convolution', range(10**12))": "at most 64 axes",
    "config(num_threads=10**6).__enter__()": "at most 1024",
}
SCRIPT = f"""
import resource, numpy as np, opreg
x, w = np.ones((1, 2, 6, 6), "f"), np.ones((2, 2, 3, 3), "f")
vast = np.broadcast_to(np.float32(1), (1, 2, 10**6, 10**6))
endless = []
endless.append(endless)
resource.setrlimit(resource.RLIMIT_AS, (4 * 2**30, 4 * 2**30))
for call in {list(CALLS)}:
    try:
        print("returned", type(eval("opreg." + call)))
    except opreg.OpregError as error:
        print(error)
assert (opreg.invoke("Convolution", x, w) == 18).all()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the address space")
def test_each_is_refused_briefly_and_the_next_call_works():
    process = run(SCRIPT, OPENBLAS_NUM_THREADS=1)
    assert_quiet_success(process)
    for (call, cause), message in zip(CALLS.items(), process.stdout.splitlines(), strict=True):
        assert cause in message, call
        assert len(message) < 400, call
