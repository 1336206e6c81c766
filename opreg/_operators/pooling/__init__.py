"""`Pooling`, and the operators of its gradient."""
