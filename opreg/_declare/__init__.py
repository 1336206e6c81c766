"""What a plugin declares: operators, parameters, kernels and their conditions."""
