"""A quantised layer that multiplies bytes, even with an instruction that can saturate.

Most of a layer's data is near its zero point, because a few outliers set its range. So in a run of
16 channels, the values less the zero point are nearly always so small that their products with any
weights add up in 16 bits. Staging checks each run, and splits the words that are too large into
`low + 16 * high`, which both are small. The high parts are listed, and multiplied after the rest.

One operand must be unsigned. That is the data if its zero point is low, as after a ReLU, and
otherwise the weights. Each row's total makes up for moving the weights to suit.
"""
