"""The direct, depthwise, strips and Winograd kernels for bytes, which use a dot instruction.

They stand apart from the list of algorithms, because the weight's values decide which instruction
can be used, and so a plan cannot be chosen from the shapes alone.
"""
