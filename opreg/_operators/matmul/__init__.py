"""`MatMul`."""
