"""A file of tuned choices: versioned JSON, which is read and written whole, or not at all."""

import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from opreg._declare.conditions import matches
from opreg._declare.operator import Operator
from opreg._dispatch.devices import opened
from opreg._errors import OpregError, ParamError, brief
from opreg._problem import HOST, Location, Problem, Record, fixed, open_sizes
from opreg._sizes.size import largest
from opreg._util.cpus import cpu_model
from opreg._util.files import check_regular, replacing

VERSION = 1
MAX_BYTES = 16 * 2**20
# `opreg tune` of release 0.2 stored choices for an operator that was not yet listed.
_RENAMED = {"_IntegerConvolution": "IntegerConvolution"}


class Key(NamedTuple):
    """The call and the processor that a tuning applies to. It is text, so it needs no plugin.

    For a device, `cpu` is its model and its kind, as in "NVIDIA H100 (torch:cuda)".
    """

    operator: str
    inputs: Record[str]
    params: Record[str]
    constants: tuple[str, ...]
    accuracy: str
    num_threads: int
    cpu: str


class Winner(NamedTuple):
    kernel: str
    seconds: float


Entries = dict[Key, Winner]


class StoreError(OpregError):
    """A file of tunings cannot be read or written."""


class FormatError(Exception):
    """The text is not a list of tunings that this version can read."""


def _suffix(location: Location) -> str:
    return f" ({location._replace(number=None)})"


def _processor(location: Location) -> str:
    return cpu_model() if location == HOST else opened(location).model() + _suffix(location)


def _may_apply(entries: Entries, location: Location) -> bool:
    """Look a device up only if it may have a tuning, since that imports its library."""
    if not any(key.cpu.endswith(_suffix(location)) for key in entries):
        return False
    try:
        return bool(opened(location))
    except ParamError:
        return False


def key_of(operator: Operator, problem: Problem) -> Key:
    # Defaults are left out, so that a parameter added later does not orphan what is stored.
    params = {
        param.name: repr(problem.params[param.name])
        for param in operator.params
        if not matches(param.default, problem.params[param.name])
    }
    return Key(
        problem.operator,
        Record({name: str(spec) for name, spec in problem.inputs.items()}),
        Record(params),
        problem.constants,
        problem.accuracy,
        problem.num_threads,
        _processor(problem.location),
    )


def tuning_for(entries: Entries, operator: Operator, problem: Problem) -> Winner | None:
    """Look a problem up. A plan for open sizes is kept from serving any that have a tuning."""
    if problem.location != HOST and not _may_apply(entries, problem.location):
        return None
    key = key_of(operator, problem)
    if key in entries:
        fixed(problem)
    elif open_sizes(problem):
        sizes = [size for spec in problem.inputs.values() for size in spec.shape]
        kind = key._replace(inputs=Record({}), params=Record({}))
        for other in entries:
            if other._replace(inputs=kind.inputs, params=kind.params) == kind:
                _check_apart(sizes, [other.inputs.get(name, "") for name in problem.inputs])
    return entries.get(key)


def _check_apart(sizes: list[Any], specs: list[str]) -> None:
    """Compare sizes with those in the texts of specs, which leaves a check of the outcome."""
    tuned = [int(size) for spec in specs for size in re.findall(r"\d{1,20}", spec.split(" ")[0])]
    pairs = [*zip(sizes, tuned, strict=False)]
    if len(sizes) == len(tuned) and all(a == b for a, b in pairs if type(a) is int):
        bool(sum(largest(a - b, b - a) for a, b in pairs))


def as_dicts(entries: Entries) -> list[dict[str, Any]]:
    return [
        key._asdict()
        | {"inputs": dict(key.inputs), "params": dict(key.params), "constants": [*key.constants]}
        | winner._asdict()
        for key, winner in entries.items()
    ]


def _are_texts(values: Iterable[Any]) -> bool:
    return all(isinstance(value, str) for value in values)


def _is_valid(field: str, value: Any) -> bool:
    match field:
        case "inputs" | "params":
            return isinstance(value, dict) and _are_texts(value.values())
        case "constants":
            return isinstance(value, list) and _are_texts(value)
        case "num_threads":
            return type(value) is int and value > 0
        case "seconds":
            return type(value) in (int, float) and 0 <= value <= sys.float_info.max
    return isinstance(value, str)


def _decode_entry(number: int, entry: Any) -> tuple[Key, Winner]:
    fields = (*Key._fields, *Winner._fields)
    if not isinstance(entry, dict) or set(entry) != set(fields):
        raise FormatError(f"is damaged: entry {number} must have just {', '.join(fields)}")
    for field in fields:
        if not _is_valid(field, entry[field]):
            raise FormatError(f"is damaged: entry {number} has {field} {brief(entry[field])}")
    operator, inputs, params, constants, *rest = (entry[field] for field in Key._fields)
    operator = _RENAMED.get(operator, operator)
    key = Key(operator, Record(inputs), Record(params), tuple(constants), *rest)
    return key, Winner(entry["kernel"], float(entry["seconds"]))


def _decode(content: bytes) -> Entries:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"is damaged: it is not JSON ({error})") from None
    version = document.get("version") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise FormatError("is damaged: it has no valid version")
    if version > VERSION:
        raise FormatError(
            f"is from a newer opreg: it has version {brief(version)}, and this one reads {VERSION}"
        )
    if not isinstance(document.get("entries"), list):
        raise FormatError("is damaged: it has no list of entries")
    return dict(_decode_entry(n, entry) for n, entry in enumerate(document["entries"], 1))


def _check_size(content: bytes) -> None:
    if len(content) > MAX_BYTES:
        raise OSError(f"it is over the limit of {MAX_BYTES // 2**20} MB")


def read(path: Path) -> Entries:
    try:
        check_regular(path)
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        _check_size(content)
        return _decode(content)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise StoreError(f"the tuning file {path} cannot be read: {why}") from None
    except FormatError as error:
        raise StoreError(f"the tuning file {path} {error}") from None


def write(path: Path, entries: Entries, *, is_locked: bool = False) -> None:
    """Replace the file in one step."""
    # One entry a line, so that a file under version control diffs well.
    lines = ",\n".join(map(json.dumps, as_dicts(entries)))
    content = f'{{"version": {VERSION}, "entries": [\n{lines}\n]}}\n'.encode()
    try:
        _check_size(content)
        with replacing(path, is_locked=is_locked) as file:
            file.write(content)
    except (OSError, ValueError) as error:
        raise StoreError(f"the tuning file {path} cannot be written: {error}") from None
