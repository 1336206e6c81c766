"""`Softmax`, `LayerNorm` and `Normalize`, which scale each element by totals along some axes."""
