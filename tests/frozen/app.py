"""A user's program, for PyInstaller to freeze. It prints its results, and which kernels ran."""

import json
import sys

import numpy as np
from onnx import parser

import opreg
from opreg.interop.onnx import Session

MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
pooled (float[1, 8, 20, 20] x, float[8, 8, 3, 3] w) => (float[1, 8, 9, 9] y) {
    sums = Conv(x, w)
    y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (sums)
}
"""

data, weight = np.ones((1, 8, 20, 20), "f"), np.ones((8, 8, 3, 3), "f")
with opreg.trace() as calls:
    results = [opreg.nd.Convolution(data, weight, backend=name) for name in ("numpy", "scipy")]
    results.append(opreg.nd.Convolution(data, weight, activation="relu"))
    results += Session(parser.parse_model(MODEL)).run(None, {"x": data, "w": weight})
report = {
    "is_frozen": getattr(sys, "frozen", False),
    "ranges": [[float(result.min()), float(result.max())] for result in results],
    "kernels": [call.kernel for call in calls],
    "operators": opreg.operators(),
}
print(json.dumps(report))
