"""Works out a call's output shape and dtype, and fills in the parameters that were left out.

Any size, the rank and any dtype may be unknown, which is written None.
"""
