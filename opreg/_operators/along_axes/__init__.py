"""`Softmax`, `LayerNorm`, `Normalize` and `Reduce`, which take totals along some axes."""
