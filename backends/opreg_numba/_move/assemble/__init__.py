"""`Assemble`: each piece is cut into tiles, and a mover that suits its strides copies them."""
