"""Splits a convolution of chunked arrays, such as Dask's, into small convolutions."""
