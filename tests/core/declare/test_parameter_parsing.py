"""Every spelling of a value has one normal form, and strings are never evaluated."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opreg
from opreg import Param

SIZES = Param("sizes", tuple, "Sizes.", default=1)
FLAG = Param("flag", bool, "A flag.")
RATE = Param("rate", float, "A rate.", minimum=0, maximum=1)
MODE = Param("mode", str, "A mode.", default="Max", choices=("Max", "none"))
PHASE = Param("phase", complex, "A declaration's own function.")


@pytest.mark.parametrize(
    ("param", "value", "expected"),
    [
        *((SIZES, text, (3, 4)) for text in ("(3, 4)", "[3,4]", "(3L, 4l)", " 3, 4 ", "(3,4,)")),
        *((SIZES, value, (3, 4)) for value in ([3, 4], np.int32([3, 4]), (np.uint8(3), "4"))),
        *((SIZES, empty, 1) for empty in ("None", "NONE", "()", "[]", None, ())),
        (SIZES, "(3,)", (3,)),
        (SIZES, np.array(-2), -2),
        *((FLAG, value, True) for value in ("True", "true", "1", 1, np.True_)),
        *((FLAG, value, False) for value in ("FALSE", "0")),
        (RATE, "2.5e-1", 0.25),
        (MODE, "MAX", "Max"),
        (MODE, "None", "none"),
        (PHASE, "2", 2 + 0j),
    ],
)
def test_spellings(param, value, expected):
    assert repr(param.parse(value)) == repr(expected)


@pytest.mark.parametrize(
    ("param", "value"),
    [
        *((SIZES, text) for text in ("(3, 4", "(3 4)", "(3,,4)", "(3, 4]", "1+1", "len('ab')")),
        *((SIZES, value) for value in (2.0, True, (1, None), {1, 2}, 2**63, range(10**30))),
        pytest.param(SIZES, "(" * 500 + ")" * 500, id="deep"),
        pytest.param(SIZES, "9" * 5000, id="long"),
        *((FLAG, value) for value in (2, "yes")),
        *((RATE, value) for value in (-0.1, 1.5, float("nan"), "1e999")),
        (MODE, "min"),
        (PHASE, "north"),
    ],
)
def test_a_bad_value_is_refused_briefly_by_name(param, value):
    with pytest.raises(opreg.ParamError, match=f"^{param.name} .{{1,200}}$"):
        param.parse(value)


@given(
    st.lists(st.integers(-(2**62), 2**62), min_size=1, max_size=6), st.sampled_from([tuple, list])
)
def test_what_python_prints_reads_back(sizes, kind):
    assert SIZES.parse(str(kind(sizes))) == tuple(sizes)


@given(st.text("()[], -+.0123456789eLnNoe", max_size=12))
def test_any_text_gives_integers_or_a_param_error(text):
    try:
        value = SIZES.parse(text)
    except opreg.ParamError:
        return
    assert np.asarray(value).dtype.kind == "i"
