"""`Assemble`."""
