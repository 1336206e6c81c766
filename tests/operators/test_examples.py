"""Every operator's doc has an example that is true, and the tools all work on its call."""

import doctest

import numpy as np
import pytest

import opreg


@pytest.mark.parametrize("operator", opreg.operators())
def test_the_example_is_true_and_the_tools_take_its_call(operator):
    doc, names = getattr(opreg.nd, operator).__doc__, {"np": np, "opreg": opreg}
    with opreg.config(backend="numpy"), opreg.trace() as calls:
        results = doctest.DocTestRunner().run(
            doctest.DocTestParser().get_doctest(doc, names, operator, None, 0)
        )
    assert results.attempted
    assert not results.failed
    problem = next(call.problem for call in calls if call.operator == operator)
    arguments = {**problem.inputs, **problem.params}
    assert opreg.infer(operator, **arguments) == problem
    assert opreg.explain(operator, **arguments).chosen
    assert all(row.ok for row in opreg.compare(operator, **arguments, backend="numpy"))
