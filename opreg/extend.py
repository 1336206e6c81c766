"""For the author of an operator, a rewrite or a door to another library: what opreg's own use.

`Array` is the type of a NumPy array, and `dtype_name(dtype)` is a quick `dtype.name`. Two context
variables bear on calls. `local_settings` holds the `Settings` in force, or None. `lent_openmp`
holds the addresses of `GOMP_parallel` and `omp_get_thread_num`, to lend kernels those threads.
"""

from opreg._config import Settings, current_settings, local_settings
from opreg._declare.op import Batch, Call, Place, Rounds, lent_openmp
from opreg._dispatch.choice import estimated_seconds, step_settings
from opreg._dispatch.devices import device_of
from opreg._dispatch.inference import problem_of_call
from opreg._errors import brief, check_fits, naming, suggestion, too_large
from opreg._execute.adapter import Adapter, Dispatched, Reshaped
from opreg._execute.families import Family, Pattern, Plans
from opreg._execute.plan import Plan
from opreg._execute.planning import make_plan
from opreg._execute.trace import is_tracing
from opreg._problem import Array, as_dtype, dtype_name
from opreg._registry import current as registry
from opreg._registry import on_change
from opreg._util.arrays import ALIGNMENT, aligned_bytes, as_array, boxes
from opreg._util.blas import blas_threads
from opreg._util.collector import fewer_collections
from opreg._util.files import replacing
from opreg._util.locks import ForkSafeLock
from opreg._util.plan_cache import PlanCache, params_key
from opreg._util.progress import progress
from opreg._util.tables import Rows, Table, printable

__all__ = [
    "ALIGNMENT",
    "Adapter",
    "Array",
    "Batch",
    "Call",
    "Dispatched",
    "Family",
    "ForkSafeLock",
    "Pattern",
    "Place",
    "Plan",
    "PlanCache",
    "Plans",
    "Reshaped",
    "Rounds",
    "Rows",
    "Settings",
    "Table",
    "aligned_bytes",
    "as_array",
    "as_dtype",
    "blas_threads",
    "boxes",
    "brief",
    "check_fits",
    "current_settings",
    "device_of",
    "dtype_name",
    "estimated_seconds",
    "fewer_collections",
    "is_tracing",
    "lent_openmp",
    "local_settings",
    "make_plan",
    "naming",
    "on_change",
    "params_key",
    "printable",
    "problem_of_call",
    "progress",
    "registry",
    "replacing",
    "step_settings",
    "suggestion",
    "too_large",
]
