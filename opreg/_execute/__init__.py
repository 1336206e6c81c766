"""Runs a call on the chosen kernel."""
