"""Arrays whose length depends on values, such as `x[mask]`: kept at full length, beside their mask.

`array` has the tracer, and `masks` what it knows of its length. `calls` answers a library call on such arrays
by the `rules` of `elementwise`, `reductions` and `indexing`. What they do not cover gets the selected
elements alone, under a guard on their number.
"""
