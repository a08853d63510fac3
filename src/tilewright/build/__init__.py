"""Building IR: the emitter for loops and scalars, and the one builder for tensors.

The tensor builder is functions that take an emitter. `tensors`, `shapes` and `generics` make single
ops. `elementwise`, `reductions`, `products`, `windows` and their like make what frameworks share.
"""
