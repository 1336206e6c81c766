"""Runs the nodes that no registered operator takes.

| module | job |
| --- | --- |
| `task` | chooses among the runners below |
| `table` | the nodes on NumPy, from `arithmetic`, `drawing`, `indexing`, `making` and `recurrent` |
| `runtime` | runs nodes on ONNX Runtime, as is the rule |
| `reference` | runs a node that ONNX Runtime lacks on ONNX's reference code |
| `passing_over` | when a node is kept from ONNX Runtime, which would be wrong or slower |
| `excerpt` | writes nodes as a model of their own, for those two |
| `widening` | gives them float32 in place of a 16-bit float |
| `control` | the nodes that run a subgraph |
"""

from opreg.interop.onnx._engine.host import (  # noqa: F401 (each fills the table)
    arithmetic,
    drawing,
    indexing,
    making,
    recurrent,
)
from opreg.interop.onnx._engine.host.runner import Runner, Unsupported
from opreg.interop.onnx._engine.host.task import Host, Task

__all__ = ["Host", "Runner", "Task", "Unsupported"]
