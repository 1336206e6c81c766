"""Products of matrices: `FullyConnected`, `MatMul` and `Attention`."""
