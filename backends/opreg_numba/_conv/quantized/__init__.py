"""The direct, depthwise and strips kernels for 8-bit integers, which use a dot instruction.

They stand apart from the list of algorithms, because the weight's values decide which instruction
can be used, and so a plan cannot be chosen from the shapes alone.
"""
