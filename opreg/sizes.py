"""For a kernel or an operator that is `resizable`: what keeps a plan open to many sizes.

Such code gets some of a problem's sizes as `Size`s, which act as ints. Arithmetic on them is kept
as formulas, and the Op is copied for a later call with that call's numbers in its attributes.
A comparison narrows the copy to the sizes that compare alike, so prefer `smallest` and `largest` to
`min` and `max`. Any other use, such as `range(size)`, fixes a size: the Op is still right, but is
made again for another.

`Formulas`, `Tape`, `Template` and `Resizable` are the machinery, for a door or a compiler.
"""

from opreg._dispatch.typical import size_class, typical
from opreg._problem import fixed, with_sizes
from opreg._sizes.size import Fixing, Formulas, Size, exceeds, largest, present, settled, smallest
from opreg._sizes.tape import Code, Tape
from opreg._sizes.templates import Deferred, Resizable, Template, identity, replaced, sizes_in

__all__ = [
    "Code",
    "Deferred",
    "Fixing",
    "Formulas",
    "Resizable",
    "Size",
    "Tape",
    "Template",
    "exceeds",
    "fixed",
    "identity",
    "largest",
    "present",
    "replaced",
    "settled",
    "size_class",
    "sizes_in",
    "smallest",
    "typical",
    "with_sizes",
]
