"""Unlisted operators for what lies between the layers of a model, such as elementwise arithmetic.

They are declared through the same hook as any other operator, so `explain`, `trace` and `tune`
work on them.
"""

import opreg


@opreg.hookimpl
def opreg_operators() -> list[opreg.Operator]:
    return []
