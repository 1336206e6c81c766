"""The convolutions of 8-bit integers: QuantizedConvolution, and its bare sums."""
