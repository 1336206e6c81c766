"""Winograd's method in integers, for 8-bit layers with 3x3 windows. It rounds nothing.

Spectra are 16-bit, and their products are summed in 32 bits. The matrices have been scaled to whole
numbers, so a tile's results are the true sums times a constant, which is then divided out. Those
multiples may wrap around on the way, and that does no harm as long as the true sums are small.
"""
