"""Recurrent layers. A task takes some sequences of one direction through all their steps.

| module | job |
| --- | --- |
| `op` | sizes the work, and packs the weights |
| `steps` | a task's loop over time |
| `gates` | turns one step's sums into the next state |
| `product` | multiplies by packed weights, on one thread or several |
"""
