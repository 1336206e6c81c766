"""Kernels that move data between the layers of a model."""
