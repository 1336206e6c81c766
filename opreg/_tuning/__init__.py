"""Measures kernels against each other, and remembers the winners."""
