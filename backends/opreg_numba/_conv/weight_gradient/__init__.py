"""The weight_gradient algorithm."""
