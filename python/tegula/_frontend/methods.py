"""Lets the decorators stand on methods."""

import copy
import functools
import inspect
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tegula._frontend import source


def takes_self(function: Any, is_static: Callable[[str], bool] = lambda name: True) -> bool:
    """Whether it is a method. One that a class merely holds, having got it elsewhere, is not."""
    function = inspect.unwrap(function)
    if not isinstance(function, types.FunctionType) or not function.__code__.co_argcount:
        return False
    first = function.__code__.co_varnames[0]
    return is_static(first) and (source.is_method(function) or first == "self")


def bind(decorated: Any, receiver: Any) -> Any:
    if isinstance(decorated, types.FunctionType):
        return types.MethodType(decorated, receiver)
    return decorated.__get__(receiver, type(receiver))


class _ClassMethod:
    def __init__(self, decorated: Any) -> None:
        self.__wrapped__ = decorated

    def __get__(self, instance: Any, owner: type) -> Any:
        return bind(self.__wrapped__, owner)


def decorate_any(function: Any, decorate: Callable[[Any], Any]) -> Any:
    """Applies a decorator to a function, or to the one in a static, class or bound method."""
    if isinstance(function, staticmethod):
        return staticmethod(decorate(function.__func__))
    if isinstance(function, classmethod):
        return _ClassMethod(decorate(function.__func__))
    if isinstance(function, types.MethodType):
        return bind(decorate(function.__func__), function.__self__)
    return decorate(function)


class BoundFunction:
    """A function under `@tegula.jit` or `@tegula.autotune`, with its `self`."""

    def __init__(self, function: Any, receiver: Any) -> None:
        self.__func__, self.__self__ = function, receiver

    @property
    def __wrapped__(self) -> Any:
        return types.MethodType(self.__func__.__wrapped__, self.__self__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def par_compile(self, configs: Iterable[Any], *args: Any, **kwargs: Any) -> list[Any]:
        first, *_ = inspect.signature(self.__func__).parameters
        bound = [
            {first: self.__self__, **each} if isinstance(each, Mapping) else (self.__self__, *each)
            for each in configs
        ]
        return self.__func__.par_compile(bound, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in ("__func__", "__self__"):
            raise AttributeError(name)
        value = getattr(self.__func__, name)
        takes_arguments = name in ("compile", "get_tir", "get_kernel_source", "tune")
        return functools.partial(value, self.__self__) if takes_arguments else value

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundFunction, (self.__func__, self.__self__)

    def __deepcopy__(self, memo: dict[int, Any]) -> "BoundFunction":
        return BoundFunction(self.__func__, copy.deepcopy(self.__self__, memo))

    def __repr__(self) -> str:
        return f"<bound {self.__func__!r} of {self.__self__!r}>"
