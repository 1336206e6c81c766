"""`FullyConnected`."""
