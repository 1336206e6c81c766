"""What a built-in operator can declare beyond the public `Operator`.

An operator's package implements these interfaces, and the conformance kit and the Dask handler use
them. So neither side imports the other.
"""
