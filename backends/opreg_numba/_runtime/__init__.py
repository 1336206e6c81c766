"""Runs compiled tasks: threads and scratch memory."""
