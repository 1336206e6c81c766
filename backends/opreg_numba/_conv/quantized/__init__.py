"""The direct and depthwise kernels for 8-bit integers, on the gather tile and a dot instruction.

They stand apart from the list of algorithms, because the weight's values decide which instruction
can be used, and so a plan cannot be chosen from the shapes alone.
"""
