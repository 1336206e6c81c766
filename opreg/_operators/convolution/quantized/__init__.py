"""The convolutions of 8-bit integers: with fixed scales, with dynamic ones, and the bare sums."""
