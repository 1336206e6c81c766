"""The direct algorithm."""
