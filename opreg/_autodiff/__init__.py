"""Gradients of calls."""
