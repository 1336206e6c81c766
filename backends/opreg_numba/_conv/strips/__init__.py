"""The strips algorithm."""
