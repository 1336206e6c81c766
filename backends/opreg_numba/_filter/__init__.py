"""Filters of one channel: `_Filter`, and `_Polyphase` in a module of its own.

A task takes one box of the output. It stages the data of that box and its halo in scratch, where
it is converted to floats and extended beyond the array's ends. Each step then sums from one
buffer into another, and the last one into the output. So a separable filter reads and writes
memory once, and the buffers between its passes stay in the second-level cache.

Sizes, taps and boundary modes are read at run time, so a new problem compiles nothing.
"""
