"""For the author of an operator, a rewrite or a door to another library: what opreg's own use."""

from opreg._config import Settings, current_settings
from opreg._declare.op import Batch, Composite, lent_openmp
from opreg._dispatch.choice import estimated_seconds
from opreg._errors import brief, naming, suggestion, too_large
from opreg._execute.adapter import Adapter, Reshaped
from opreg._execute.dispatched import Dispatched
from opreg._execute.plan import Plan, make_plan
from opreg._execute.sequence import Call, CallSequence
from opreg._problem import Array, as_dtype, dtype_name
from opreg._util.arrays import as_array
from opreg._util.locks import ForkSafeLock
from opreg._util.plan_cache import PlanCache
from opreg._util.tables import Rows, Table, printable

__all__ = [
    "Adapter",
    "Array",
    "Batch",
    "Call",
    "CallSequence",
    "Composite",
    "Dispatched",
    "ForkSafeLock",
    "Plan",
    "PlanCache",
    "Reshaped",
    "Rows",
    "Settings",
    "Table",
    "as_array",
    "as_dtype",
    "brief",
    "current_settings",
    "dtype_name",
    "estimated_seconds",
    "lent_openmp",
    "make_plan",
    "naming",
    "printable",
    "suggestion",
    "too_large",
]
