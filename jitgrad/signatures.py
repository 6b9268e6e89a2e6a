"""What type checkers and editors know of transformations. Each is a decorator, bare or with options.

The decorators here change nothing at run time. They give a transformation's definition both its forms.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

P = ParamSpec("P")
Rest = ParamSpec("Rest")
Options = ParamSpec("Options")
R = TypeVar("R")
Owner = TypeVar("Owner")
Result = TypeVar("Result", covariant=True)

Definition = Callable[Concatenate[Any, Options], Any]


class Transformed(Protocol[P, Result]):
    """A transformed function, which also works as a method."""

    __name__: str
    __wrapped__: Callable[..., Any]

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Result: ...

    @overload
    def __get__(self, instance: None, owner: type | None = None, /) -> Self: ...
    @overload
    def __get__(
        self: Transformed[Concatenate[Owner, Rest], R], instance: Owner, owner: type | None = None, /
    ) -> Callable[Rest, R]: ...


class _SameResult(Protocol[Options]):
    @overload
    def __call__(self, f: Callable[P, R], /, *a: Options.args, **k: Options.kwargs) -> Transformed[P, R]: ...
    @overload
    def __call__(
        self, *a: Options.args, **k: Options.kwargs
    ) -> Callable[[Callable[P, R]], Transformed[P, R]]: ...


class _OtherResult(Protocol[Options, Result]):
    @overload
    def __call__(
        self, f: Callable[P, Any], /, *a: Options.args, **k: Options.kwargs
    ) -> Transformed[P, Result]: ...
    @overload
    def __call__(
        self, *a: Options.args, **k: Options.kwargs
    ) -> Callable[[Callable[P, Any]], Transformed[P, Result]]: ...


class _OtherParameters(Protocol[Options]):
    @overload
    def __call__(
        self, f: Callable[..., Any], /, *a: Options.args, **k: Options.kwargs
    ) -> Transformed[..., Any]: ...
    @overload
    def __call__(
        self, *a: Options.args, **k: Options.kwargs
    ) -> Callable[[Callable[..., Any]], Transformed[..., Any]]: ...


def keeps_signature(definition: Definition[Options]) -> _SameResult[Options]:
    return definition  # type: ignore[return-value]


def keeps_parameters(definition: Definition[Options]) -> _OtherResult[Options, Any]:
    return definition  # type: ignore[return-value]


def returns_a_pair(definition: Definition[Options]) -> _OtherResult[Options, tuple[Any, Any]]:
    return definition  # type: ignore[return-value]


def changes_parameters(definition: Definition[Options]) -> _OtherParameters[Options]:
    return definition  # type: ignore[return-value]
