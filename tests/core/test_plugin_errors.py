"""An error from a plugin leads its author to the line."""

import inspect
import re
from types import SimpleNamespace

import numpy as np
import pytest

import opreg
from opreg import when


def fails_inside_numpy(*_):
    return np.einsum("ij->k", np.ones(3))  # here


def takes_too_little(data):  # here
    return data


def returns_a_list(*_):  # here
    return []


def names_the_line_of(function):
    lines, first = inspect.getsourcelines(function)
    line = first + next(number for number, text in enumerate(lines) if "# here" in text)
    return pytest.raises(opreg.PluginError, match=re.escape(f"{__file__}:{line})"))


FAULTS = pytest.mark.parametrize("function", [fails_inside_numpy, takes_too_little, returns_a_list])


@FAULTS
def test_a_kernel(offer, function):
    offer("mine.a", lambda problem: function)
    with names_the_line_of(function):
        opreg.invoke("Affine", [1.0], [1.0])


@FAULTS
def test_an_infer_function(plug, function):
    plug(opreg.Operator("Odd", "Fail.", [opreg.Input("data", "Any.")], [], function))
    with names_the_line_of(function):
        opreg.infer("Odd", (1,))


@pytest.mark.parametrize("function", [fails_inside_numpy, returns_a_list])
def test_a_gradient_rule_and_a_factory(plug, function):
    data = [opreg.Input("data", "Any.")]
    declared = opreg.Operator("Odd", "Fail.", data, [], lambda specs, _: specs["data"], function)
    plug(declared, opreg.Kernel("mine.a", "Odd", function))
    with names_the_line_of(function):
        opreg.backward("Odd", [1.0], [1.0])
    with names_the_line_of(function):
        opreg.invoke("Odd", [1.0])


def test_a_condition(offer):
    offer("mine.a", requires=[when.that("luck", fails_inside_numpy)])
    with names_the_line_of(fails_inside_numpy):
        opreg.invoke("Affine", [1.0], [1.0])


def test_a_hook():
    with names_the_line_of(fails_inside_numpy):
        opreg.register(SimpleNamespace(opreg_kernels=opreg.hookimpl(lambda: fails_inside_numpy())))
