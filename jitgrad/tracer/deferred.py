"""Values that are not made until the code looks at them, because a loop can do without."""

from __future__ import annotations

from typing import Any, NoReturn


class Deferred:
    """Rewritten code may store one, pass it on or loop over it. For any other use, it is forced first.

    One that gets past the hooks, as in a tuple that compiled code takes apart, shows nothing and gives up.
    """

    __slots__ = ()
    is_passed_on = True  # or else it is forced wherever it is read

    def force(self) -> Any:
        """The value that it stands for."""
        raise NotImplementedError

    def give_up(self) -> NoReturn:
        """Trace again, without it."""
        raise NotImplementedError

    def _escape(self, *args: object, **kwargs: object) -> NoReturn:
        self.give_up()

    def __getattr__(self, name: str) -> NoReturn:
        self.give_up()

    __iter__ = __next__ = __len__ = __getitem__ = __setitem__ = __delitem__ = __contains__ = _escape
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = __bool__ = __index__ = _escape
    __add__ = __radd__ = __mul__ = __rmul__ = __repr__ = __format__ = __reduce_ex__ = _escape


def forced(value: Any) -> Any:
    return value.force() if issubclass(type(value), Deferred) else value
