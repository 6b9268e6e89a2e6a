"""What a trace gives the user's code in place of a library's object, such as a sparse matrix or a series."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from jitgrad.tracer.array import Tracer
from jitgrad.tracer.containers import map_nested
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.instances import new_instance, state_of

Recipe = tuple[Callable[..., object], Sequence[object]]  # a function, and arguments that may hold tracers


def _made_plain(cls: type[StandIn], state: dict[str, Any]) -> object:
    stand_in = new_instance(cls, state)
    with contextlib.suppress(TraceError):  # then to use it is an error, but to keep it is not
        return stand_in.plain_value("an object that is kept")
    return stand_in


class StandIn:
    def original_class(self) -> type:
        """What `type` and `isinstance` see."""
        return type(self)

    def plain_value(self, user: str) -> Any:
        """The library's own object, for the untraced code named `user`. It must not drop a gradient."""
        return self

    def augmenting(self, key: Any, name: str) -> Callable[[Any], None] | None:
        """The rest of `self[key] += ...` or the like, if that can do without a read."""
        return None

    def length(self) -> Any:
        """What `len` gives, which may be traced."""
        return len(self)  # type: ignore[arg-type]

    def rebuild(self) -> Recipe | None:
        """How to make the caller's object, if this is returned or kept. With `None`, as any other."""
        if type(self).plain_value is StandIn.plain_value:
            return None
        return functools.partial(_made_plain, type(self)), (state_of(self),)


class ArrayStandIn(StandIn):
    """It takes part in NumPy's protocols: by default, as the array behind it does."""

    keeps_class: ClassVar[bool] = False  # whether a plain array as a result would change what the code means
    yields_numbers: ClassVar[bool] = False  # whether iterating gives its elements as Python's numbers

    def traced_array(self) -> Tracer:
        raise NotImplementedError

    def tracers(self) -> Sequence[Tracer]:
        return [self.traced_array()]

    def holding(self, values: Tracer) -> ArrayStandIn | Tracer:
        """Its like, with other values of the same shape."""
        return values

    def ufunc_call(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        return self.function_call(getattr(ufunc, method), inputs, options)

    def function_call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        def unwrapped(value: object) -> object:
            return value.traced_array() if isinstance(value, type(self)) else value

        return function(*map_nested(unwrapped, args), **map_nested(unwrapped, kwargs))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        return self.ufunc_call(ufunc, method, *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self.function_call(function, args, kwargs)
