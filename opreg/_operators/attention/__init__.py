"""`Attention`."""
