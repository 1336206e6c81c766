"""QuantizedConvolution: a convolution from 8-bit integers to 8-bit integers."""
