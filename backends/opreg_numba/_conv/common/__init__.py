"""What several convolution algorithms share."""
