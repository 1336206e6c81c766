"""Turns the docstrings of the public names into the sections of docs/api.md."""

import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from propcache import cached_property

import opreg.extend

MODULES = (
    "opreg",
    "opreg.tunings",
    "opreg.interop.onnx",
    "opreg.interop.onnxruntime",
    "opreg.interop.torch",
    "opreg.when",
    "opreg.testing",
    "opreg.activation",
    "opreg.convolution",
    "opreg.pooling",
    "opreg.axes",
    "opreg.elementwise",
    "opreg.cases",
    "opreg.chunking",
    "opreg.sizes",
    "opreg.rewrites",
    "opreg.extend",
)


def _markdown(doc: str) -> Iterator[str]:
    """Yield a docstring's paragraphs. "Args:" and its like become lists, and examples code."""
    for block in re.split(r"\n\n(?! )|(?<=[.:])\n\n", doc):
        head, *rest = block.splitlines() or [""]
        if re.fullmatch(r"\w+:", head):
            items = re.split(r"\n    (?=\S+(?:, \S+)*: )", "\n" + "\n".join(rest))
            entries = [" ".join(item.split()) for item in items if item.strip()]
            if head == "Returns:":
                yield "Returns: " + " ".join(entries)
            else:
                yield "\n".join(re.sub(r"^([^:]+):", r"- `\1`:", entry) for entry in entries)
        elif head.startswith((" ", ">>>")):
            yield f"```text\n{textwrap.dedent(block)}\n```"
        else:
            yield " ".join(block.split())


def _signature(value: Any) -> str:
    is_made_by_opreg = value in (opreg.Bound, opreg.extend.Plan)
    if inspect.isclass(value) and (
        is_made_by_opreg or not {"__init__", "__new__"} & {*vars(value)}
    ):
        return ""
    parameters = inspect.signature(value).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return re.sub(r"=(<[^>]*>|array\([^)]*\))", "=...", str(inspect.Signature(bare)))


def _members(name: str, cls: type) -> Iterator[str]:
    """Yield a line for each public method and property that has a docstring of its own."""
    for member, value in vars(cls).items():
        is_property = isinstance(value, property | cached_property)
        if not member.startswith("_") and (is_property or inspect.isroutine(value)):
            call = "" if is_property else _signature(getattr(cls, member))
            if value.__doc__:
                yield f"- `{name}.{member}{call}`: {' '.join(value.__doc__.split())}"


def sections() -> Iterator[str]:
    for module in map(importlib.import_module, MODULES):
        yield f"## {module.__name__}"
        yield from _markdown(inspect.getdoc(module) or "")
        for name in module.__all__:
            value = getattr(module, name)
            if not (inspect.isfunction(value) or inspect.isclass(value)) or hasattr(
                value, "__origin__"
            ):
                continue  # the module's docstring covers its constants and aliases
            first, *rest = _markdown(inspect.getdoc(value) or "")
            yield f"**`{name}{_signature(value)}`** {first}"
            yield from rest
            yield "\n".join(_members(name, value)) if inspect.isclass(value) else ""
