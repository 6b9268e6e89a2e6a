"""The dependency that keeps an update in place from starting too early."""

from __future__ import annotations

from jitgrad.ir.arithmetic import add
from jitgrad.ir.elementwise import Elementwise

# Its operand, all of which is computed before any input of the program is overwritten.
completed = Elementwise("completed", lambda x: x, add.partials[:1], expand=lambda x: x, cost=0)
