"""The hooks through which the built-in operators are registered."""

import opreg
from opreg._operators.along_axes import operators as along_axes
from opreg._operators.convolution import operators as convolution
from opreg._operators.convolution import via
from opreg._operators.elementwise import operators as elementwise
from opreg._operators.filters import operators as filters
from opreg._operators.moving import operators as moving
from opreg._operators.pooling import operators as pooling
from opreg._operators.products import operators as products
from opreg._operators.recurrent import operators as recurrent

# In the order of the operator reference.
FAMILIES = {
    "Convolutions": [*convolution.OPERATORS],
    "Pooling": [*pooling.OPERATORS],
    "Products": [*products.OPERATORS],
    "Recurrent layers": [*recurrent.OPERATORS],
    "Along an axis": [*along_axes.OPERATORS],
    "Element by element": [*elementwise.OPERATORS],
    "Moving data": [*moving.OPERATORS],
    "Filters": [*filters.OPERATORS],
}


@opreg.hookimpl
def opreg_operators() -> list[opreg.Operator]:
    return [operator for family in FAMILIES.values() for operator in family]


@opreg.hookimpl
def opreg_kernels() -> list[opreg.Kernel]:
    return [*via.KERNELS]
