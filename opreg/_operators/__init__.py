"""The built-in operators, a folder for each family. They are declared as a plugin's are.

A family lists its declarations in `operators.OPERATORS`. Beside them lie its `inference`,
`reference` and `cases` for the kit, and any `gradients`, `rewrites`, `chunking` and `via` kernels.
"""
