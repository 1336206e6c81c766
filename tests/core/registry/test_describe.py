"""An operator's documentation comes from its declaration."""

import inspect
import pydoc

import opreg


def test_help_reads_like_a_docstring():
    function = opreg.nd.Convolution
    page = pydoc.render_doc(function, renderer=pydoc.plaintext)
    assert "Convolution(data, weight, bias=None, residual=None, *, kernel=None," in page
    for expected in ("stride : int or tuple of int, default 1", "`dilation`", "Returns", ">>> "):
        assert expected in page
    for name in inspect.signature(function).parameters:
        assert f"{name} : " in page


def test_describe_shows_the_declaration(offer):
    text = " ".join(opreg.describe("Affine").split())
    assert "shift : array_like, optional One offset per column." in text
    assert "power : int, default 1 Raises the data first. At least 1. At most 8." in text
    assert "when.width" in text
