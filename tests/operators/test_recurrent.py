import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from recurrent_cases import layer

import opreg
import opreg.testing

BACKENDS = ["numpy", "numba"]


def lstm(sizes=(5, 3, 4, 2), ways=1):
    return layer(np.random.default_rng(0), 4, sizes, ways)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_kernel_conforms(backend):
    opreg.testing.check(f"{backend}.recurrent", cases=2)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_stream_of_single_steps_is_one_long_call(backend):
    data, weight, recurrence, bias, _, h, c, _ = lstm()
    bound = opreg.bind(
        "Recurrent", weight=weight, recurrence=recurrence, bias=bias, backend=backend
    )
    whole, _, last_cell = bound(data, state=h, cell=c)
    for time, x in enumerate(data):
        every, h, c = bound(x[None], state=h, cell=c)
        assert_allclose(every[0], whole[time], atol=1e-6)
    assert_allclose(c, last_cell, atol=1e-6)


@pytest.mark.parametrize("backend", BACKENDS)
def test_what_lies_past_a_sequences_end_changes_nothing(backend):
    data, *weights, _, h, c, _ = lstm(ways=2)
    given = *weights, np.uint8([200, 2, 0]), h, c
    wanted = opreg.nd.Recurrent(data, *given, direction="bidirectional", backend=backend)
    data[2:, 1] = data[:, 2] = np.nan
    found = opreg.nd.Recurrent(data, *given, direction="bidirectional", backend=backend)
    for one, other in zip(found, wanted, strict=True):
        assert_array_equal(one, other)
        assert one[:, 0].all()
        assert not one[:, 2].any()
    assert not found[0][2:, 1].any()


def test_the_weights_shapes_are_inferred():
    problem = opreg.infer("Recurrent", (7, 2, 5), mode="gru", hidden_size=3, batch_first=True)
    assert problem.inputs["recurrence"].shape == (1, 9, 3)
    assert [each.shape for each in problem.outputs] == [(7, 2, 3), (1, 7, 3)]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"mode": "gru"}, r"weight must be \(directions, 3 x hidden size, features\)"),
        ({"direction": "bidirectional"}, "the number of directions is 2"),
        ({"state": np.ones((1, 4, 2))}, "the batch is 3"),
        ({"lengths": np.ones(3)}, "lengths has dtype float64"),
        ({"linear_before_reset": True}, "only mode 'gru' takes linear_before_reset"),
        ({"activations": "tanh"}, "takes 3 activations"),
        ({"activations": ("tanh", "tanh", "sine")}, "activations takes names among"),
    ],
)
def test_a_wrong_call_is_refused(change, words):
    with pytest.raises(opreg.OpregError, match=words):
        opreg.nd.Recurrent(*lstm()[:3], **change)
