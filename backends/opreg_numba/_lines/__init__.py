"""Reductions, softmax and normalisation, on the lines of an (outer, length, inner) array.

A task takes a tile of neighbouring lines, small enough to stay in the cache between its passes.
Each operator is written once, in `routines`, as totals of each line, arithmetic on those totals,
and a last pass that writes the result. `tiles` does those steps for each way that lines may lie.
"""
