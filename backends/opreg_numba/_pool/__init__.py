"""Pooling, in two loop nests that each fill their vectors in another way.

| module    | takes                                | a vector holds                        |
| --------- | ------------------------------------ | ------------------------------------- |
| `rows`    | channels-first data                  | neighbouring outputs, or else taps    |
| `pixels`  | the rest, mostly channels-last       | channels of one output                |

A maximum and a sum can be taken one axis at a time. Where windows overlap, the rows under a window
are first combined into one staged row, so that a 5x5 window costs 10 loads and not 25. One window
over the whole image is a reduction, which `_reduction` does.
"""
