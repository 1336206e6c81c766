"""`Cast`, with each rule written out."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def cast(data: NDArray[Any], *, to: str) -> NDArray[Any]:
    if to == "bool":
        return np.asarray(data != 0)
    is_cut = "int" in to and data.dtype.kind not in "biu"
    return np.asarray(np.trunc(data) if is_cut else data).astype(to)
