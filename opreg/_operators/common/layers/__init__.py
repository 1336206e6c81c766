"""What the convolutions and FullyConnected share. Each computes

    activation(sum of products + bias + residual)

so they have the same rules for dtypes, the bias and the residual.
"""
