"""`Reduce`, `Softmax` and `Normalize`, which work on each line of an array.

Their data has the axes (outer, length, inner), and a line is `data[o, :, i]`. Any axis of any
contiguous array can be seen so without a copy: the channels of a (2, 3, 8, 8) image are the lines
of (2, 3, 64).
"""
