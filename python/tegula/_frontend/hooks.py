"""What the statements and operators of a rewritten function call."""

import builtins
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, MutableSet
from typing import Any, NamedTuple

from tegula._frontend.control import Branch, Loop, PassedVariable, checked, choose, items_until
from tegula._frontend.effects import refuse_change, untainted
from tegula._ir import exits
from tegula._ir.buffer import Buffer, Element, Named, Region, Variable
from tegula._ir.control import device_assert, if_then_else
from tegula._ir.dtypes import float32, int32
from tegula._ir.expr import (
    Expr,
    Symbol,
    Unavailable,
    as_expr,
    as_named,
    binary,
    common_dtype,
    convert,
    dtype_of,
    is_scalar,
    select,
    truth,
)
from tegula._ir.loops import DeviceRange, Range
from tegula._ir.parameters import pointer
from tegula._ir.placeholders import Placeholder
from tegula._ir.trace import current_trace, refuse, user_line

__all__ = ["Branch", "Loop", "choose", "locals"]

locals = builtins.locals
Thunk = Callable[[], Any]


def read(name: str, value: Any) -> Any:
    """What the expression `name` gives."""
    if isinstance(value, Placeholder) and value.bound is not None:
        value = value.bound
    value = checked(name, value)
    return value._fail() if isinstance(value, Unavailable) else untainted(value)


def _is_new(value: Any) -> bool:
    """Whether this is a `T.alloc_var` that nothing holds yet."""
    return isinstance(value, Variable) and not value.indices and value.buffer._name is None


def frozen(value: Any) -> Any:
    """A variable's present value, and anything else unchanged."""
    return value.snapshot() if isinstance(value, Variable) and not _is_new(value) else value


def passed(value: Any) -> Any:
    """An argument of a call, which may keep it or pass it on to a `T.Ref`."""
    return (
        PassedVariable(value)
        if type(value) is Variable and not _is_new(value)
        else untainted(value)
    )


def each(hook: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    return list(map(hook, items))


def _christen(value: Any, name: str) -> None:
    if isinstance(value, Named):
        value._christen(name)
    elif _is_new(value):
        value.buffer._christen(name)


def assign(name: str, value: Any, scope: Mapping[str, Any]) -> Any:
    """What `name` holds after `name = value`."""
    old = scope.get(name)
    if type(old) is Variable and old._is_available() and not _is_new(value):
        old.store(value)
        return old
    value = as_named(frozen(value.named() if isinstance(value, DeviceRange) else value))
    _christen(value, name)
    if isinstance(value, list | tuple):
        for position, item in enumerate(value):
            _christen(item, f"{name}[{position}]")
    if isinstance(value, Element):
        value._is_named = True
    elif not is_scalar(value):
        trace = current_trace("an assignment")
        trace.containers.setdefault(id(value), (value, trace.scope))
    return value


def unpacked(value: Any) -> Any:
    """The right side of `a, b = ...`, read before any of the targets changes."""
    return list(map(frozen, value)) if isinstance(value, tuple | list) else value


def mutated(container: Any) -> Any:
    """Checks an object that is about to be changed in place."""
    trace = current_trace("an assignment")
    if isinstance(container, Buffer | Region):
        return container
    _, home = trace.containers.get(id(container), (None, trace.scopes[0]))
    if trace.scope is not home and trace.scope.kind not in ("host", "kernel"):
        raise refuse_change(f"a Python {type(container).__name__}")
    return container


def receiver(value: Any) -> Any:
    """The object of a method such as `append`, or the target of `+=`."""
    is_mutable = isinstance(value, MutableMapping | MutableSet) or hasattr(type(value), "__iadd__")
    return mutated(value) if is_mutable else value


def convertible(value: Any) -> Any:
    """The object of `astype`. A static size is a Python int, where TileLang's has that method."""
    return as_expr(value) if isinstance(value, int) else value


def both(first: Any, second: Thunk) -> Any:
    first = first.snapshot() if isinstance(first, Expr) else first
    sides = [first]

    def rest() -> Any:
        sides.append(second())
        return sides[-1]

    result = choose(first, rest, lambda: _known(first, False))
    if isinstance(first, Expr) and isinstance(result, Expr) and all(result is not x for x in sides):
        result._conjuncts = tuple(sides)
    return result


def either(first: Any, second: Thunk) -> Any:
    first = first.snapshot() if isinstance(first, Expr) else first
    return choose(first, lambda: _known(first, True), second)


def _known(value: Any, outcome: bool) -> Any:
    return outcome if isinstance(value, Expr) and value.dtype.kind == "bool" else value


def negate(value: Any) -> Any:
    return ~truth(value) if isinstance(value, Expr) else not value


def chain(left: Any, *links: tuple[Callable[[Any, Any], Any], Thunk]) -> Any:
    """`a < b <= c`, evaluating each operand at most once."""
    (compare, operand), *rest = links
    right = operand()
    return both(compare(left, right), lambda: chain(right, *rest)) if rest else compare(left, right)


def is_same(first: Any, second: Any) -> Any:
    """`first is second`, where either may be a run-time value."""
    if first is second or not (isinstance(first, Expr) or isinstance(second, Expr)):
        return first is second
    for value, other in ((first, second), (second, first)):
        # A call passes None for a null pointer.
        if other is None and isinstance(value, Symbol) and value.dtype is pointer:
            return value == 0
    if not (is_scalar(first) and is_scalar(second)):
        return False
    kinds = {dtype_of(first).kind, dtype_of(second).kind}
    if "bool" in kinds:
        # Python has one True and one False, and no other number is either.
        return kinds == {"bool"} and first == second
    if isinstance(first, Symbol) and isinstance(second, Symbol):
        return first.name == second.name
    raise refuse("a run-time number has no identity for `is` to compare; use `==`")


def is_in(item: Any, container: Any) -> Any:
    """`item in container`, where the item or the container's members may be run-time values."""
    has_exprs = isinstance(container, list | tuple) and any(isinstance(x, Expr) for x in container)
    if not isinstance(item, Expr) and not has_exprs:
        return item in container
    if isinstance(container, range) and container.step == 1:
        is_within = (item >= container.start) & (item < container.stop)
        return is_within & (item % 1 == 0) if item.dtype.kind == "float" else is_within
    return functools.reduce(operator.or_, (item == member for member in container), False)


def lazily(function: Callable[..., Any], condition: Any, if_true: Thunk, if_false: Thunk) -> Any:
    """A call of something named `if_then_else`."""
    if function is if_then_else:
        return choose(condition, if_true, if_false)
    return function(condition, if_true(), if_false())


def asserted(condition: Any, message: Thunk) -> Any:
    """What Python's `assert` is left to check. The device checks a run-time condition."""
    trace = current_trace("`assert`")
    if not isinstance(condition, Expr):
        return trace.signature.is_probing or condition
    if trace.kernel is None and not trace.block_indices:
        trace.preconditions.append((truth(condition), str(message()), trace.location()))
    else:
        device_assert(condition, str(message()))
    return True


def depth() -> int:
    return sum(scope.kind not in ("host", "kernel") for scope in current_trace("a macro").scopes)


class Entry(NamedTuple):
    """Where the body of a kernel or a macro starts."""

    depth: int
    is_in_kernel: bool


def entered() -> Entry:
    trace = current_trace("a macro")
    trace.budget.count_step()
    return Entry(depth(), trace.kernel is not None)


def returns(value: Any, entry: Entry) -> bool:
    """Whether Python's function returns. Under a run-time test, the device leaves the kernel."""
    if depth() == entry.depth:
        return True
    if entry.is_in_kernel:
        raise refuse(
            "a macro's `return` cannot stand in a run-time loop or branch; assign the result to a "
            "name and return it afterwards, or end the kernel with T.thread_return()"
        )
    exits.leave("kernel", "`return`")
    if value is not None:
        current_trace("`return`").early_results.append((value, user_line()))
    return False


def raising(entry: Entry) -> bool:
    """Whether a `raise` takes effect. Checks of a probe's made-up sizes do not."""
    if depth() != entry.depth:
        raise refuse(
            "`raise` happens while the kernel is built, so it cannot stand in a run-time loop or "
            "branch; check before it, or write a flag to a tensor"
        )
    return not current_trace("`raise`").signature.is_probing


def annotated(name: str, annotation: Any) -> Any:
    return current_trace("an annotation").signature.annotate(name, annotation)


def iterable(function: Callable[..., Any], *arguments: Any) -> Any:
    """The `range(...)` of a `for`, whose arguments may be run-time values."""
    is_on_host = current_trace("a loop").kernel is None
    if function is not range or (is_on_host and not any(isinstance(x, Expr) for x in arguments)):
        return function(*arguments)
    return Range(*arguments)


def _better(function: Callable[..., Any], best: Any, other: Any) -> Expr:
    """One step of Python's `min` or `max`, which keep the first of two that have no order."""
    if common_dtype(best, other).kind != "float":
        return binary(function.__name__, best, other)
    return select(binary("lt" if function is min else "gt", other, best), other, best)


def _settle(decisive: bool, items: Iterable[Any]) -> Any:
    """`any` or `all`, which stops at the first item that decides it."""
    result: Any = not decisive

    def is_decided() -> Any:
        return result if decisive else negate(result)

    for item in items_until(is_decided, items) if isinstance(items, Iterator) else items:
        if isinstance(item, Expr):
            result = binary("or" if decisive else "and", result, truth(item))
        elif bool(item) is decisive:
            return decisive
    return result


def builtin(function: Callable[..., Any], *arguments: Any) -> Any:
    """One of Python's functions, extended to run-time values."""
    if function in (any, all):
        return _settle(function is any, *arguments)
    if function is next and arguments:
        mutated(arguments[0])
    values = list(arguments)
    if function in (min, max) and len(arguments) == 1:
        values = list(arguments[0])
        arguments = (values,)
    if not any(isinstance(value, Expr) for value in values):
        return function(*arguments)
    if function in (min, max):
        return functools.reduce(functools.partial(_better, function), map(frozen, values))
    if function is bool:
        return truth(*values)
    if function is int:
        return as_expr(*values) if dtype_of(*values)._is_integer else convert(values[0], int32)
    if function is float:
        is_float = dtype_of(*values).kind == "float" and dtype_of(*values).bits > 32
        return as_expr(*values) if is_float else convert(values[0], float32)
    return function(*arguments)
