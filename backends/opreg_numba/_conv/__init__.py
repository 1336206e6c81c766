"""The convolution algorithms, one folder each."""
