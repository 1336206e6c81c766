"""Pooling and its gradient.

`pool_rows` takes channels-first data, and `pool_pixels` the rest, which is mostly channels-last.
A maximum and a sum can be taken one axis at a time. Where windows overlap, the rows under a window
are first combined into one staged row, so that a 5x5 window costs 10 loads and not 25. One window
over the whole image is a reduction, which `_reduction` does.
"""
