"""The number types that generated code handles."""

from typing import NamedTuple


class Element(NamedTuple):
    """One number type, by NumPy's name for it."""

    name: str
    itemsize: int


FLOAT32, FLOAT64 = Element("float32", 4), Element("float64", 8)
UINT8, UINT16 = Element("uint8", 1), Element("uint16", 2)
INT8, INT16, INT32 = Element("int8", 1), Element("int16", 2), Element("int32", 4)
