"""`Assemble` and `Resample`, which move data."""
