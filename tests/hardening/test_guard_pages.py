import signal
import sys
from pathlib import Path

import pytest
from processes import run

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")

SCRIPT = Path(__file__).with_name("guarded_calls.py")


@pytest.mark.parametrize(
    "operator",
    [
        "Convolution",
        "Deconvolution",
        "ConvolutionBackwardData",
        "ConvolutionBackwardWeight",
        "Adder",
    ],
)
def test_no_kernel_strays_outside_its_arrays(operator):
    process = run(SCRIPT, operator, 20)
    assert process.returncode == 0, f"{process.stdout[-400:]}\n{process.stderr}"


def test_no_broadcast_strays_outside_its_arrays():
    process = run(SCRIPT.with_name("guarded_elementwise.py"))
    assert process.returncode == 0, process.stderr


def test_the_guard_stops_a_read_of_one_byte_too_many():
    assert -run(SCRIPT, "stray").returncode in (signal.SIGSEGV, signal.SIGBUS)


def test_pooling_stays_inside_its_arrays():
    process = run(SCRIPT.with_name("guarded_pooling.py"))
    assert process.returncode == 0, f"{process.stdout[-400:]}\n{process.stderr}"


def test_moved_data_stays_inside_its_arrays():
    process = run(SCRIPT.with_name("guarded_moves.py"))
    assert process.returncode == 0, process.stderr


def test_no_line_strays_outside_its_arrays():
    process = run(SCRIPT.with_name("guarded_reductions.py"))
    assert process.returncode == 0, f"{process.stdout[-400:]}\n{process.stderr}"


def test_products_stay_inside_their_arrays():
    process = run(SCRIPT.with_name("guarded_products.py"))
    assert process.returncode == 0, f"{process.stdout[-400:]}\n{process.stderr}"


def test_heavy_weights_and_16_bit_data_stay_inside_their_arrays():
    process = run(SCRIPT.with_name("guarded_weights.py"))
    assert process.returncode == 0, process.stderr


def test_filters_stay_inside_their_arrays():
    process = run(SCRIPT.with_name("guarded_filters.py"))
    assert process.returncode == 0, f"{process.stdout[-400:]}\n{process.stderr}"
