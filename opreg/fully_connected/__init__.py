"""The operator FullyConnected, declared through the same hook as any plugin's operators."""

import opreg
from opreg.fully_connected._operator import FULLY_CONNECTED as _FULLY_CONNECTED

__all__: list[str] = []


@opreg.hookimpl
def opreg_operators() -> list[opreg.Operator]:
    return [_FULLY_CONNECTED]
