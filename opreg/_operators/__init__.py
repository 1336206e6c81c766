"""The built-in operators, a folder for each family. They are declared as a plugin's are.

A family has its declarations in `operators.py`. Beside them lie, as far as it needs them, its
`inference`, `reference`, `gradients`, `rewrites`, `cases` for the kit and `chunking` for Dask.
"""
