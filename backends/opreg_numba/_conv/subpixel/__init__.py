"""The subpixel algorithm."""
