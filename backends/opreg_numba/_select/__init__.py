"""Turns the algorithms into kernels, and chooses among them by estimated time."""
