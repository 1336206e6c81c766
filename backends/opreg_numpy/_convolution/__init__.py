"""The convolutions, computed one tile at a time: see `tiles`."""
