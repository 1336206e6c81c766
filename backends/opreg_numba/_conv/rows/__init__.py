"""The rows algorithm."""
