"""Chooses tiles and blocks, and estimates their cost. Nothing here imports Numba or LLVM."""
