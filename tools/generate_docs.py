"""Writes the generated pages of the manual, and the `nd` stubs. Run it with `make docs`.

It reads the built-in packages' hooks, not the registry, so installed plugins change nothing.
"""

import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import api_reference
from walkthrough import walkthrough

import opreg_array_api
import opreg_numba
import opreg_numpy
import opreg_scipy
from opreg import Condition, Kernel, Operator, Param
from opreg._operators import plugin
from opreg._registry.describe import docstring, type_name

ROOT = Path(__file__).parents[1]
NOTICE = "Generated from the declarations by `make docs`. Do not edit."

OPERATORS = plugin.opreg_operators()
BACKENDS = {
    "array_api": opreg_array_api,
    "numba": opreg_numba,
    "numpy": opreg_numpy,
    "scipy": opreg_scipy,
    "via": plugin,
}


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def cell(text: str) -> str:
        return re.sub(r"([|*])", r"\\\1", " ".join(text.split()))

    lines = (" | ".join(map(cell, row)) for row in (header, ["---"] * len(header), *rows))
    return "\n".join(f"| {line} |" for line in lines)


def _page(title: str, *parts: str) -> str:
    return "\n\n".join(filter(None, (f"<!-- {NOTICE} -->", f"# {title}", *parts))) + "\n"


def _codes(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _param_row(param: Param) -> list[str]:
    values = type_name(param)
    if param.minimum is not None:
        values += f", at least {param.minimum}"
    if param.maximum is not None:
        values += f", at most {param.maximum}"
    default = "" if param.default is None else f"`{param.default!r}`"
    meaning = param.doc + " Opt-in for kernels." * param.opt_in
    return [_codes([param.name, *param.aliases]), values, default, meaning]


def _operator_section(operator: Operator) -> list[str]:
    prose, _, example = inspect.cleandoc(operator.doc).partition("Examples\n--------\n")
    inputs = [
        (f"`{each.name}`{' (optional)' * each.optional}", each.doc) for each in operator.inputs
    ]
    first = OPERATORS[0]
    shared = [] if operator is first else [p for p in operator.params if p in first.params]
    own = [_param_row(param) for param in operator.params if param not in shared]
    rewrites = dict.fromkeys(r.name + " (lossless)" * r.lossless for r in operator.rewrites)
    return [
        f"## {operator.name}",
        prose.strip(),
        example and f"```text\n{example}\n```",
        _table(("input", "meaning"), inputs),
        _table(("parameter", "values", "default", "meaning"), own) if own else "",
        f"As in `{first.name}`: {_codes(param.name for param in shared)}." if shared else "",
        f"[Rewrites](kernel-reference.md#rewrites): {', '.join(rewrites)}." if rewrites else "",
    ]


def operator_reference() -> str:
    facts = {name: fact for operator in OPERATORS for name, fact in operator.facts.items()}
    return _page(
        "Operator reference",
        "Every operator also [takes](arrays.md) `out`, `accumulate` and `backend`.",
        *(part for operator in OPERATORS for part in _operator_section(operator)),
        "## Facts",
        "[Conditions](kernel-reference.md#conditions) can test these, beside the parameters.",
        _table(
            ("fact", "meaning"),
            [(f"`when.{name}`", inspect.getdoc(fact) or "") for name, fact in facts.items()],
        ),
    )


def _texts(kernel: Kernel, conditions: Iterable[Condition]) -> list[str]:
    operator = next(each for each in OPERATORS if each.name == kernel.operator)
    return [condition._in_words(operator) for condition in conditions]


def _shared(kernels: Sequence[Kernel]) -> list[str]:
    """Return the requirements that all these kernels have."""
    first, *others = (_texts(kernel, kernel.requires) for kernel in kernels)
    return [text for text in first if all(text in other for other in others)]


def _without(texts: Sequence[str], said: Sequence[str]) -> str:
    return "; ".join(text for text in texts if text not in said)


def _backend_section(backend: str, kernels: Sequence[Kernel], operators: list[str]) -> list[str]:
    """Tabulate a backend's kernels for one family of operators.

    Each requirement is stated once: for all those kernels, for an operator, or for a kernel.
    """
    groups = {name: [k for k in kernels if k.operator == name] for name in operators}
    groups = {operator: group for operator, group in groups.items() if group}
    if not groups:
        return []
    by_name = defaultdict(list)
    for kernel in (kernel for group in groups.values() for kernel in group):
        by_name[kernel.name].append(kernel)
    common = _shared([kernel for group in groups.values() for kernel in group])
    own = {name: _shared(namesakes) for name, namesakes in by_name.items()}

    operator_rows = []
    for operator, group in groups.items():
        by_rest = defaultdict(list)
        for kernel in group:
            rest = _without(_texts(kernel, kernel.requires), own[kernel.name])
            by_rest[rest, ", ".join(kernel.rewrites)].append(kernel.name.partition(".")[2])
        operator_rows += [(operator, _codes(names), *rest) for rest, names in by_rest.items()]
    kernel_rows = [
        (
            f"`{name}`{' (transform)' * namesakes[0].transform}",
            ", ".join(dict.fromkeys(str(kernel.priority) for kernel in namesakes)),
            _without(own[name], common),
            "; ".join(dict.fromkeys(text for k in namesakes for text in _texts(k, k.prefers))),
        )
        for name, namesakes in sorted(by_name.items())
    ]
    return [
        f"### {backend}",
        f"Every kernel requires: {'; '.join(common)}." if common else "",
        _table(("kernel", "priority", "also requires", "prefers"), kernel_rows),
        _table(("operator", "kernels", "also require", "ask for rewrites"), operator_rows)
        if len(operators) > 1 or any(any(row[2:]) for row in operator_rows)
        else "",
    ]


def _family_section(title: str, family: Sequence[Operator]) -> list[str]:
    operators = [each.name for each in family]
    parts = [
        part
        for name, backend in BACKENDS.items()
        for part in _backend_section(name, backend.opreg_kernels(), operators)
    ]
    return [f"## {title}", *parts]


def support_table() -> str:
    return _page(
        "What each kernel supports",
        "This page lists each built-in kernel's [conditions](kernel-reference.md#conditions). A\n"
        "kernel can also run other calls through [rewrites](kernel-reference.md#rewrites). Those\n"
        "that it asks for by name apply even when it is not forced or tuned.",
        'A condition such as "any layout" means that the kernel takes that\n'
        "[opt-in parameter](kernel-reference.md#opt-in-parameters). One such as\n"
        '"every activation" means that it also takes the values added since release 0.1.\n'
        "`opreg list` shows the kernels of installed plugins too.",
        *(part for family in plugin.FAMILIES.items() for part in _family_section(*family)),
    )


_STUB_HEAD = f"""\
# {NOTICE}
from collections.abc import Callable, Sequence
from typing import Any, SupportsFloat, SupportsIndex, TypeAlias, overload

from numpy import generic
from numpy.typing import ArrayLike, NDArray

# These give a NumPy array. Another library's array may give one of its own.
_NumPys: TypeAlias = NDArray[Any] | generic | Sequence[Any] | complex
# Any parameter may be a string in MXNet's form, or None for its default.
_Int: TypeAlias = SupportsIndex | str | None
_Float: TypeAlias = SupportsFloat | str | None
_Ints: TypeAlias = _Int | Sequence[_Int]
_Nested: TypeAlias = _Int | Sequence[_Ints]
"""
_STUB_TAIL = """\
# The operators of plugins.
def __getattr__(name: str) -> Callable[..., Any]: ...
"""
_ANNOTATIONS: dict[object, str] = {
    int: "_Int",
    float: "_Float",
    bool: "bool | _Int",
    str: "str | None",
    tuple: "_Ints",
}


def _overload(operator: Operator, first: str, other: str, result: str) -> str:
    arguments = [
        f"{each.name}: {other if at else first}{' | None = None' * each.optional}"
        for at, each in enumerate(operator.inputs)
    ]
    arguments.append("*")
    for param in operator.params:
        annotation = _ANNOTATIONS.get(param.type, "_Nested")
        default = f'"{param.default}"' if isinstance(param.default, str) else param.default
        arguments += [f"{name}: {annotation} = {default}" for name in (param.name, *param.aliases)]
    arguments += [f"{name}: object = None" for name in operator.ignored]
    arguments += [f"out: {result} | None = None", "accumulate: bool = False"]
    arguments.append("backend: str | None = None")
    signature = "".join(f"    {argument},\n" for argument in arguments)
    return f"@overload\ndef {operator.name}(\n{signature}) -> {result}:"


def _stub(operator: Operator) -> str:
    result = "tuple[NDArray[Any], ...]" if operator.name == "Recurrent" else "NDArray[Any]"
    # Only a list of choices is too long for a line.
    doc = "\n".join(
        textwrap.fill(line, 96, subsequent_indent="        ")
        for line in docstring(operator).splitlines()
    )
    body = textwrap.indent(f'"""{doc}\n"""', "    ")
    for_numpy = _overload(operator, "_NumPys", "ArrayLike", result)
    return f"{for_numpy}\n{body}\n\n{_overload(operator, 'Any', 'Any', 'Any')} ...\n"


def nd_stubs() -> str:
    return "\n".join([_STUB_HEAD, "".join(map(_stub, OPERATORS)), _STUB_TAIL])


FILES = {
    "docs/api.md": lambda: _page("API reference", *api_reference.sections()),
    "docs/operators.md": operator_reference,
    "docs/support.md": support_table,
    "docs/walkthrough.md": walkthrough,
    "opreg/nd.pyi": nd_stubs,
}

if __name__ == "__main__":
    for path, generate in FILES.items():
        (ROOT / path).write_text(generate(), encoding="utf-8")
