"""A value that takes its derivatives from another formula."""

from __future__ import annotations

from jitgrad.ir.arithmetic import add
from jitgrad.ir.elementwise import Elementwise

# `(value, surrogate)`: two formulas for one function, where the first is the more accurate or cheaper
# and the second the better to differentiate. The surrogate's own value is never computed.
with_slopes_of = Elementwise(
    "with_slopes_of",
    lambda value, surrogate: value,
    [None, add.partials[1]],
    expand=lambda value, surrogate: value,
    cost=0,
)

# `(count, x)`: the count, which is that of the elements of `x` among which a surrogate shares a gradient.
tie_count = Elementwise(
    "tie_count", lambda count, x: count, [None, None], expand=lambda count, x: count, cost=0
)
