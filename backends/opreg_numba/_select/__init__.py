"""Turns the algorithms into kernels, which bid with their estimated times."""
