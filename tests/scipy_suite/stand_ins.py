"""A pytest plugin under which SciPy's own tests call opreg's functions, even on small arrays.

It keeps only the tests that mention one of them, and writes what became of each to `--outcomes`.
"""

import inspect
import json
import logging
import re
from collections import Counter
from pathlib import Path

import pytest
import scipy._lib._array_api
import scipy.ndimage
import scipy.signal

from opreg.interop.scipy import _calls, ndimage, signal

NAMES = set()
calls, reasons, outcomes = Counter(), Counter(), {}


class _Tally(logging.Handler):
    def emit(self, record):
        reasons[record.args[-1]] += 1


def _counted(function, original):
    def stand_in(*args, **kwargs):
        calls[f"{function.__module__}.{function.__name__}"] += 1
        before = reasons.copy()
        try:
            return function(*args, **kwargs)
        except Exception:
            reasons.subtract(reasons - before)  # to raise an error is always SciPy's job
            raise

    stand_in.__name__, stand_in.__module__ = original.__name__, original.__module__
    # The tests look each function up in SciPy's table of the array libraries that it takes.
    table = getattr(scipy._lib._array_api, "xp_capabilities_table", {})
    if original in table:
        table[stand_in] = table[original]
    return stand_in


def pytest_addoption(parser):
    parser.addoption("--outcomes", type=Path)


def pytest_configure():
    _calls.PLANNING_NANOSECONDS = 0
    logger = logging.getLogger("opreg.interop.scipy")
    logger.setLevel(logging.DEBUG)
    logger.addHandler(_Tally())
    for ours, theirs in ((ndimage, scipy.ndimage), (signal, scipy.signal)):
        for name in set(vars(ours)).intersection(theirs.__all__):
            NAMES.add(name)
            setattr(theirs, name, _counted(getattr(ours, name), getattr(theirs, name)))


def pytest_collection_modifyitems(items):
    mentions, is_kept = re.compile(rf"\b({'|'.join(NAMES)})\b").search, {}
    for item in items:
        owner = item.cls or item.function
        if owner not in is_kept:
            is_kept[owner] = mentions(inspect.getsource(owner))
    items[:] = [item for item in items if is_kept[item.cls or item.function]]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    before, outcome = calls.total(), "failed"
    try:
        yield
        outcome = "passed"
    except (pytest.skip.Exception, pytest.xfail.Exception):
        outcome = "skipped"
        raise
    finally:
        if calls.total() > before and not item.get_closest_marker("xfail"):
            outcomes[item.nodeid] = outcome


def pytest_sessionfinish(session):
    report = {"outcomes": outcomes, "calls": calls, "handed back": reasons}
    session.config.getoption("--outcomes").write_text(json.dumps(report))
