"""Turns Python generators of vector code into machine code, and keeps it on disk."""
