"""`Reduce`."""
