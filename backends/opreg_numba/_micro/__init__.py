"""The innermost loops: generated vector code that knows no geometry beyond its tables."""
