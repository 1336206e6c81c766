"""The declaration of a parameter, and the check of a value against it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from opreg._errors import ParamError, PluginError, brief, suggestion
from opreg._sizes.size import present
from opreg._sizes.templates import has_sizes, replaced
from opreg._util.literals import plain

MAX_INTEGER = 2**63 - 1


def leaves(value: Any) -> Iterator[Any]:
    """Yield the scalars of a value that may be nested tuples."""
    if isinstance(value, tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def _integer(value: Any) -> int:
    if type(value) is bool or not isinstance(value, int):
        raise ParamError(f"must be an integer, got {brief(value)}")
    return int(value)


def _real(value: Any) -> float:
    if isinstance(value, float) and math.isfinite(value):
        return value
    if type(value) is not int:
        raise ParamError(f"must be a finite number, got {brief(value)}")
    return value


def _flag(value: Any) -> bool:
    if not isinstance(value, int) or value not in (0, 1):
        raise ParamError(f"must be True or False, got {brief(value)}")
    return bool(value)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ParamError(f"must be a string, got {brief(value)}")
    return value


def _per_axis(value: Any) -> int | tuple[int, ...]:
    items = value if isinstance(value, tuple) else (value,)
    if any(type(item) is not int for item in items):
        raise ParamError(f"must be an integer or one integer per axis, got {brief(value)}")
    return items if isinstance(value, tuple) else items[0]


_READERS: dict[Any, Callable[[Any], Any]] = {
    int: _integer,
    float: _real,
    bool: _flag,
    str: _text,
    tuple: _per_axis,
}


@dataclass(frozen=True)
class Param:
    """One parameter of an operator.

    Attributes:
        name: The name that kernels see.
        type: `int`, `float`, `bool`, `str`, `tuple` (an integer, or one per axis), or a function
            that checks a value and returns its normal, hashable form. The function is given
            strings already parsed and sequences as tuples, and raises `ParamError`.
        doc: What the parameter means.
        default: The value when the caller gives none, None or an empty sequence.
        aliases: Other names that callers may use.
        minimum: The lowest value of each number.
        maximum: The highest value of each number.
        choices: The values allowed. Words match in any letter case.
        opt_in: Hide every value but the default from kernels that do not name the parameter in
            `requires`.
        opt_in_values: Choices that a kernel gets only if its `requires` names the value itself,
            as in `when.activation("gelu")`. List each choice that is added after a release.
        added_later: Set it on a parameter that is added after a release. It implies `opt_in`.
            While the parameter has its default, `problem.params.NAME` reads it, but
            `**problem.params` leaves it out, so older functions and stored problems still fit.
    """

    name: str
    type: Callable[[Any], Any]
    doc: str
    _: KW_ONLY
    default: Any = None
    aliases: Sequence[str] = ()
    minimum: float | None = None
    maximum: float | None = None
    choices: Sequence[Any] = ()
    opt_in: bool = False
    opt_in_values: Sequence[Any] = ()
    added_later: bool = False

    def __post_init__(self) -> None:
        if self.added_later:
            object.__setattr__(self, "opt_in", True)
        for value in self.opt_in_values:
            if value not in self.choices or value == self.default:
                raise PluginError(
                    f"parameter {brief(self.name)}: the opt-in value {brief(value)} must be one of "
                    "its choices, and not its default"
                )

    def parse(self, value: Any) -> Any:
        """Return the normal form of any spelling of a value, or raise `ParamError`."""
        if isinstance(value, str):
            for choice in self.choices:
                if isinstance(choice, str) and choice.lower() == value.lower():
                    return choice
        try:
            if self.type is not str or self.choices:
                value = plain(value)
            if value is None or (isinstance(value, tuple) and not value):
                return self.default
            return self._read_open(value) if has_sizes(value) else self._read(value)
        except ParamError as error:
            raise ParamError(f"{self.name} {error}") from None
        except (TypeError, ValueError) as error:  # from a declaration's own function
            raise ParamError(f"{self.name} cannot be {brief(value)}: {error}") from error

    def _read(self, value: Any) -> Any:
        value = _READERS.get(self.type, self.type)(value)
        self._check(value)
        return value

    def _read_open(self, value: Any) -> Any:
        """Leave sizes open in a value that is in normal form already, as inference leaves one."""
        now = replaced(value, present)
        return value if self._read(now) == now else self._read(replaced(value, int))

    def _check(self, value: Any) -> None:
        if self.choices and value not in self.choices:
            hint = suggestion(value, map(str, self.choices))
            raise ParamError(f"cannot be {brief(value)}; {hint}")
        for number in leaves(value):
            if not isinstance(number, int | float):
                continue
            if isinstance(number, int) and abs(number) > MAX_INTEGER:
                raise ParamError(f"must fit in 64 bits, got {brief(value)}")
            if self.minimum is not None and number < self.minimum:
                raise ParamError(f"must be at least {self.minimum}, got {brief(value)}")
            if self.maximum is not None and number > self.maximum:
                raise ParamError(f"must be at most {self.maximum}, got {brief(value)}")
