"""Runs a graph: records its operator calls for the sizes at hand, and then replays them.

| module | job |
| --- | --- |
| `schedule` | the nodes in order, and when each value is needed |
| `recording` | the calls for a stretch of nodes; one whose inputs are all known is computed |
| `precedents` | repeats what a node recorded for the next node like it |
| `plans` | the plans and packed constants that recordings share |
| `replay` | a recording with its kernels chosen, its constants packed and its buffers placed |
| `host` | runs the nodes that no registered operator takes |
| `handovers` | the neighbouring nodes that go to ONNX Runtime together |
| `profile` | times each step of a run, for `opreg run --profile` |
| `program` | a whole graph: recordings, and the nodes between them |
"""
