"""The convolutions, computed one tile at a time: see `tile_size` and `tiled_op`."""
