"""`Activation`, and the table that defines each activation for the kernels, gradients and docs."""
