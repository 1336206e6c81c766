"""What the generators know of the processor and of the number types."""
