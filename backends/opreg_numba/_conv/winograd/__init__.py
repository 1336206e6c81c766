"""The winograd algorithm."""
