"""For the author of an operator: rewrites to list in its declaration, as opreg's own do.

- `WIDEN` runs float16 and bfloat16 on a kernel that takes only float32.
- `TRANSPOSE_LAYOUT` runs a call on a kernel that takes only the other `layout`. It moves the
  channels of the output, and of each input that has as many axes.
- `FINISH` adds the input `residual` and applies `activation`, after a kernel that does not.

To write another, see `opreg.extend.Adapter`.
"""

from opreg._operators.common.rewrites import FINISH, TRANSPOSE_LAYOUT, WIDEN

__all__ = ["FINISH", "TRANSPOSE_LAYOUT", "WIDEN"]
