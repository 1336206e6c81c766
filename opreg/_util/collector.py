"""Spares the garbage collector's passes while many objects are made at once."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENT = 200_001  # new objects between passes; a number that nobody else would choose


@contextmanager
def fewer_collections(*, is_lasting: bool = False) -> Iterator[None]:
    """Let the garbage collector run only rarely in a block, such as one that imports much.

    It is not turned off, so no harm comes of another thread's work or of a fork meanwhile.

    Args:
        is_lasting: The block runs once, and what it makes is there to stay. All objects then count
            as old afterwards, without a pass over them.
    """
    usual = gc.get_threshold()
    if not 0 < usual[0] < _PATIENT:
        yield
        return
    try:
        gc.set_threshold(_PATIENT)
        yield
    finally:
        if gc.get_threshold()[0] == _PATIENT:
            if is_lasting and not gc.get_freeze_count():
                gc.freeze()
                gc.unfreeze()
            gc.set_threshold(usual[0])
