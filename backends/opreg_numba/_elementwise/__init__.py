"""Elementwise programs and activations, each as one pass over its arrays.

The output is cut into blocks of a few kilobytes, and a program's own code is one flat loop over a
block. An input that is broadcast within the block is first expanded to the block's shape, in
scratch that stays in the first-level cache. A thread expands it again only when it changes, so a
per-channel scale is expanded once. That is why one compiled loop serves every broadcast pattern.
"""
