"""Runs a graph: records its operator calls once, and then replays them at any size.

| module | job |
| --- | --- |
| `schedule` | the nodes in order, and when each value is needed |
| `recording` | the calls for a stretch of nodes; one whose inputs are all known is computed |
| `inlining` | records an If's branch, or a short loop's rounds, with the nodes around it |
| `imports` | which sizes of its arrays a recording leaves open |
| `placing`, `layout` | where each buffer and each tensor lies, at any size |
| `plans` | the plans and packed constants that recordings share |
| `sequence` | a recording's steps with their kernels chosen, in batches |
| `guards` | checks indices and lengths, once the steps have run |
| `replay` | runs a recording, and gets it ready for a new size |
| `rounds` | replays a loop's body many times over |
| `host` | runs the nodes that no registered operator takes |
| `handovers` | the neighbouring nodes that go to ONNX Runtime together |
| `profile` | times each step of a run, for `opreg run --profile` |
| `program` | a whole graph: recordings, and the nodes between them |
| `exploring`, `report` | find a run's steps, and make their table, for `explain` |
"""
