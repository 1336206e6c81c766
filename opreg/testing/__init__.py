"""Tools for testing kernels: `reference` holds plain float64 versions of the operators."""
