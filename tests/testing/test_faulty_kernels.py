"""Each kind of fault is caught, shrunk, and reproduced by the snippet in the report."""

import textwrap
import time
from functools import partial

import numpy as np
import pytest

import opreg
from opreg import when
from opreg.testing import check


def right(problem, data, weight, bias=None, **changes):
    params = {**problem.params, "no_bias": None, **changes}
    return opreg.invoke("Convolution", data, weight, bias, backend="numpy", **params)


def ignored_dilation(problem):
    corner = tuple(map(slice, problem.output.shape))
    return lambda *inputs: right(problem, *inputs, dilate=1)[corner]


def flipped_weights(problem):
    return lambda x, w, b=None: right(problem, x, np.flip(w, tuple(range(2, w.ndim))), b)


def dropped_bias(problem):
    return lambda x, w, b=None: right(problem, x, w)


def wrong_last_column(problem):
    def compute(*inputs):
        result = right(problem, *inputs)
        if result.shape[-1] > 16 and result.shape[-1] % 16:  # what is left after whole vectors
            result[..., -1] = result[..., -2]
        return result

    return compute


def swapped_groups(problem):
    groups = problem.params.num_group
    return lambda x, w, b=None: right(
        problem, np.concatenate(np.split(x, groups, 1)[::-1], 1), w, b
    )


def stale_weights(problem):
    packed = {}
    return lambda x, w, b=None: right(problem, x, packed.setdefault("weight", w.copy()), b)


def stale_between_binds(problem, packed={}):  # noqa: B006
    def compute(x, w, b=None):
        kept = packed.setdefault(problem, w.copy()) if problem.constants else w
        return right(problem, x, kept, b)

    return compute


def written_input(problem):
    def compute(x, *others):
        result = right(problem, x, *others)
        x[...] = 0
        return result

    return compute


def swallowed_nan(problem):
    return lambda x, *others: right(problem, np.nan_to_num(x, posinf=0), *others)


def rounded_operands(problem):
    return lambda x, *others: right(problem, x.astype(np.float16).astype(x.dtype), *others)


def refused_empty_channels(problem):
    return lambda x, *others: right(problem, x, *others) * (x.shape[1] // x.shape[1])


def shared_scratch(problem):
    scratch = np.empty(problem.inputs["data"].shape, problem.output.dtype)

    def compute(x, *others):
        scratch[...] = x
        time.sleep(0.002)  # lets another thread in
        return right(problem, scratch, *others)

    return compute


def spoilt_at(*index):
    def create_op(problem):
        def compute(*inputs):
            result = right(problem, *inputs)
            if result.ndim >= len(index):
                result[index] = 0
            return result

        return compute

    return create_op


def one_block_of_channels(problem):
    if problem.params.num_group > 1:
        return partial(right, problem)
    return lambda x, w, b=None: right(problem, x[:, :128], w[:, :128], b)


def groups_counted_in_a_byte(problem):
    groups = problem.params.num_group

    def compute(x, w, b=None):
        parts = np.split(w, groups)
        return right(problem, x, np.concatenate([parts[g % 256] for g in range(groups)]), b)

    return compute


def halo_lost_between_tiles(problem):
    def compute(x, *others):
        result, cut = right(problem, x, *others), x.copy()
        if x.shape[-1] > 256 and problem.params.kernel[-1] > 1:
            cut[..., 256:] = 0
            result[..., :256] = right(problem, cut, *others)[..., :256]
        return result

    return compute


class PacksOnePanel(opreg.Op):
    def __init__(self, problem):
        self.problem = problem

    def pack(self, name, array):
        panel = np.zeros_like(array)
        panel[:384] = array[:384]
        return panel

    def compute(self, out, *inputs):
        out[...] = right(self.problem, *inputs)


class ReadsOut(opreg.Op):
    def __init__(self, problem):
        self.problem = problem

    def compute(self, out, *inputs):
        out[...] = out * 0 + right(self.problem, *inputs)


def report_on(plug, create_op, **options):
    requires = [when.dtype("float32", "float64")]
    plug(opreg.Kernel("mine.direct", "Convolution", create_op, requires=requires))
    with pytest.raises(AssertionError) as caught:
        check("mine", **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("create_op", "failed_check", "matters"),
    [
        (ignored_dilation, "values", "dilate=2"),
        (flipped_weights, "values", "kernel=2"),
        (dropped_bias, "values", "matters: no_bias=False\n"),
        (wrong_last_column, "values", "-> 1x1x17 float32"),
        (swapped_groups, "values", "matters: num_group=2\n"),
        (stale_weights, "changed inputs", "the simplest case fails"),
        (stale_between_binds, "bind", "the simplest case fails"),
        (written_input, "values", "wrote to its input data"),
        (swallowed_nan, "NaN and Inf", "with nan in data"),
        (rounded_operands, "random operands", "within"),
        (refused_empty_channels, "values", "matters: group_channels=0\n"),
        (shared_scratch, "threads", "several threads"),
    ],
)
def test_a_fault_is_caught_and_its_snippet_reproduces_it(plug, create_op, failed_check, matters):
    assert_reported(report_on(plug, create_op), failed_check, matters)


@pytest.mark.parametrize(
    ("create_op", "failed_check", "matters"),
    [
        (spoilt_at(..., np.s_[64:]), "values", "-> 1x1x65 float32"),
        (spoilt_at(..., np.s_[512:]), "values", "x513 float32"),
        (spoilt_at(np.s_[4:]), "values", "matters: batch=5\n"),
        (spoilt_at(np.s_[32:]), "values", "matters: batch=33\n"),
        (spoilt_at(np.s_[:], np.s_[256:]), "values", "x257x"),
        (spoilt_at(np.s_[:], np.s_[:], np.s_[256:], np.s_[:]), "values", "x257x"),
        (one_block_of_channels, "values", "matters: group_channels=129\n"),
        (groups_counted_in_a_byte, "values", "matters: num_group=257\n"),
        (halo_lost_between_tiles, "values", "kernel=2"),
        (PacksOnePanel, "bind", "385"),
    ],
)
def test_a_fault_past_a_block_is_caught_by_the_fewest_cases(plug, create_op, failed_check, matters):
    assert_reported(report_on(plug, create_op, cases=1), failed_check, matters)


def assert_reported(report, failed_check, matters):
    assert f"FAIL  mine.direct on Convolution: {failed_check}\n" in report
    assert matters in report
    snippet = textwrap.dedent(report.partition("to reproduce:\n")[2])
    with pytest.raises(AssertionError, match=f": {failed_check}\n"):
        exec(snippet, {})
    exec(snippet.replace("mine.direct", "numpy.im2col"), {})


def test_a_kernel_that_reads_out_is_caught(plug):
    assert "FAIL" in report_on(plug, ReadsOut)


def test_the_seed_decides_the_report(plug):
    first = report_on(plug, flipped_weights)
    with pytest.raises(AssertionError) as again:
        check("mine")
    assert str(again.value) == first
