"""The kernel choices that tuning has stored on disk."""
