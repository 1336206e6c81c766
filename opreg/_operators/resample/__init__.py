"""`Resample`."""
