"""Filters of one channel: `Filter`, and `Polyphase` in a module of its own.

A task takes one box of the output. It stages the data of that box and its halo in a buffer, where
it is converted to floats and extended beyond the array's ends. Each step then sums in place, and
the last one into the output. So a separable filter reads and writes memory once, and stays in the
second-level cache between its passes. A mean needs whole lines, and has a module of its own.

Sizes, weights and boundary modes are read at run time, so a new size compiles nothing.
"""
