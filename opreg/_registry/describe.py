"""Writes an operator's documentation from its declaration."""

import inspect
import textwrap

from opreg import _registry
from opreg._declare.operator import Operator
from opreg._declare.params import Param

_WIDTH = 88
_TYPE_NAMES: dict[type, str] = {tuple: "int or tuple of int"}
_CALL_OPTIONS = (
    ("out : ndarray, optional", "Where to put the result. It may be strided or overlap an input."),
    ("accumulate : bool, default False", "Add the finished result to `out`."),
    ("backend : str, optional", 'The backend ("numpy") or the kernel that must run.'),
)


class Description(str):
    """A string that shows as plain text at the prompt."""

    def __repr__(self) -> str:
        return str(self)


def type_name(param: Param) -> str:
    """Say what values a parameter takes."""
    if param.choices:
        return "{" + ", ".join(map(repr, param.choices)) + "}"
    if isinstance(param.type, type):
        return _TYPE_NAMES.get(param.type, param.type.__name__)
    return (inspect.getdoc(param.type) or "object").splitlines()[0].rstrip(".")


def _param_entry(param: Param) -> tuple[str, str]:
    default = "optional" if param.default is None else f"default {param.default!r}"
    notes = [inspect.cleandoc(param.doc)]
    if param.minimum is not None:
        notes.append(f"At least {param.minimum}.")
    if param.maximum is not None:
        notes.append(f"At most {param.maximum}.")
    if param.aliases:
        notes.append(f"Also spelt {' or '.join(f'`{alias}`' for alias in param.aliases)}.")
    return f"{param.name} : {type_name(param)}, {default}", " ".join(notes)


def _section(title: str, entries: list[tuple[str, str]]) -> str:
    lines = [title, "-" * len(title)]
    for heading, doc in entries:
        lines += [
            heading,
            textwrap.indent(textwrap.fill(" ".join(doc.split()), _WIDTH - 4), "    "),
        ]
    return "\n".join(lines)


def docstring(operator: Operator) -> str:
    """Document a call of the operator in NumPy's style. A doc's Examples section goes last."""
    prose, heading, examples = inspect.cleandoc(operator.doc).partition("Examples\n--------")
    inputs = [
        (f"{declared.name} : array_like{', optional' * declared.optional}", declared.doc)
        for declared in operator.inputs
    ]
    parts = [
        prose.strip(),
        _section("Parameters", [*inputs, *map(_param_entry, operator.params), *_CALL_OPTIONS]),
        _section("Returns", [("ndarray", "`out`, or else a fresh C-contiguous array.")]),
        heading + examples,
    ]
    return "\n\n".join(filter(None, parts))


def describe(operator: str) -> str:
    """Return an operator's documentation: its inputs, its parameters and its facts."""
    registry = _registry.current()
    declared = registry.operator(operator)
    facts = [(f"when.{name}", inspect.getdoc(fact) or "") for name, fact in declared.facts.items()]
    parts = [
        f"{declared.name}({', '.join(declared._input_names)}, **params)",
        docstring(declared),
        _section("Facts for conditions", facts) if facts else "",
    ]
    return Description("\n\n".join(filter(None, parts)))
