"""The hooks through which the built-in operators are registered."""

import opreg
from opreg._operators.activation.operators import ACTIVATION_OPERATOR
from opreg._operators.activation.special import SPECIAL_FUNCTION
from opreg._operators.assemble.operators import ASSEMBLE
from opreg._operators.attention.operators import ATTENTION
from opreg._operators.attention.via import VIA_SOFTMAX
from opreg._operators.cast.operators import CAST
from opreg._operators.convolution import operators as convolution
from opreg._operators.convolution import via
from opreg._operators.elementwise.operators import ELEMENTWISE
from opreg._operators.filters.operators import FILTER, POLYPHASE
from opreg._operators.fully_connected.operators import FULLY_CONNECTED
from opreg._operators.matmul.operators import MATMUL
from opreg._operators.normalization.operators import LAYER_NORM, NORMALIZE, SOFTMAX
from opreg._operators.pooling import operators as pooling
from opreg._operators.reduce.operators import REDUCE
from opreg._operators.resample.operators import RESAMPLE

# In the order of the operator reference.
FAMILIES = {
    "Convolutions": [*convolution.OPERATORS],
    "Pooling": [*pooling.OPERATORS],
    "Products": [FULLY_CONNECTED, MATMUL, ATTENTION],
    "Along an axis": [SOFTMAX, LAYER_NORM, NORMALIZE, REDUCE],
    "Element by element": [ACTIVATION_OPERATOR, ELEMENTWISE, CAST, SPECIAL_FUNCTION],
    "Moving data": [ASSEMBLE, RESAMPLE],
    "Filters": [FILTER, POLYPHASE],
}


@opreg.hookimpl
def opreg_operators() -> list[opreg.Operator]:
    return [operator for family in FAMILIES.values() for operator in family]


@opreg.hookimpl
def opreg_kernels() -> list[opreg.Kernel]:
    return [*via.KERNELS, VIA_SOFTMAX]
