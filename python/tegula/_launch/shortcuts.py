"""Records calls that have passed Python's checks, for the native launcher to repeat.

The checks and the launch plan depend only on a call's key: each tensor's type, device, sizes,
strides and alignment, the scalars that are not free, and how tensors overlap. A later call with the
same key needs only its *values* put into the recorded parameters. Those are the addresses of its
tensors and its free scalars, in the order of the arguments, and then those of what it allocates.

Whatever the launcher does not know, it leaves to Python, which so gives every error.
"""

import ctypes
import functools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tegula._drivers import streams
from tegula._launch import plan
from tegula._launch.gpu import GpuProgram, Prepared
from tegula._mlir._mlir_libs import _launcher

_MOST_RECORDINGS = 1024
_SCALAR_BYTES, _TENSOR_MAP_BYTES = 8, 128

#: A `__call__` for objects that have the `_table` of their shortcuts, and `_call_in_full(args)`.
call_method = _launcher.call_method

#: `os.environ.get` takes a microsecond to find that a variable is not set.
getenv: Callable[[str], str | None] = _launcher.getenv

#: The range of a free integer, `float` for a free float, or None for what belongs to the key.
Freedom = tuple[int, int] | type[float] | None


class Source(NamedTuple):
    """Where a kernel's argument comes from when a call is repeated."""

    #: Its number among the call's values.
    value: int
    #: In bytes, for an address.
    offset: int = 0


class Step(NamedTuple):
    """A run of one program."""

    program: GpuProgram
    launches: Sequence[Prepared]
    #: By position, for the arguments that may differ next time.
    sources: Mapping[int, Source]


class Allocation(NamedTuple):
    #: A new one is like this in shape, strides, type and device.
    tensor: Any
    #: What each element starts as, if anything.
    fill: float | None = None


class Duties(NamedTuple):
    """What a repeated call must look out for, beyond its key, and what it must tell torch."""

    #: It is left to Python if one of these gives a true value,
    objections: Sequence[Callable[[], Any]] = ()
    #: or if a name in a module's dictionary does not stand for the given object.
    variables: Sequence[tuple[dict[str, Any], str, Any]] = ()
    #: It is called with the arguments and the result, where an argument needs a gradient.
    mark_history: Callable[[tuple[Any, ...], Any], None] | None = None
    #: Further objections, to such a call alone.
    objections_to_marking: Sequence[Callable[[], Any]] = ()
    #: The positions of the arguments whose versions rise.
    written: Sequence[int] = ()
    #: The numbers of two values, or None for zero, and the bounds of `overlap.Neighbours`. Where
    #: their difference lies within those, it belongs to the key.
    neighbours: Sequence[tuple[int | None, int | None, int, int]] = ()


@functools.cache
def _can_read_tensors() -> bool:
    torch = sys.modules["torch"]
    exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    return type(exchange).__name__ == "PyCapsule" and _launcher.use_torch(torch, exchange)


def key_of_call(args: tuple[Any, ...]) -> bytes | None:
    """The same for calls that differ only in addresses. None if the launcher cannot read them."""
    return _launcher.key_of(args) if "torch" in sys.modules and _can_read_tensors() else None


def _allocator(allocation: Allocation) -> Callable[[], Any]:
    torch, (like, fill) = sys.modules["torch"], allocation
    geometry = tuple(like.shape), like.stride()
    # The function that torch.compile's code allocates with, which skips the dispatcher.
    if direct := getattr(torch._C._dynamo.guards, f"_empty_strided_{like.device.type}", None):
        empty = functools.partial(direct, *geometry, like.dtype)
    else:
        options = {"dtype": like.dtype, "device": like.device}
        empty = functools.partial(torch.empty_strided, *geometry, **options)
    if fill is None:
        return empty
    return (lambda: empty().zero_()) if repr(fill) == "0" else lambda: empty().fill_(fill)


def _objections_to_allocating() -> list[Callable[[], Any]]:
    """A mode expects to see each allocation, and deterministic algorithms fill it."""
    internals = sys.modules["torch"]._C
    return [internals._len_torch_dispatch_stack, internals._get_deterministic_algorithms]


def _launch_record(prepared: Prepared, sources: Mapping[int, Source]) -> tuple[Any, ...]:
    parameters = []
    for entry, (_, address) in zip(prepared.launch["parameters"], prepared.stored, strict=True):
        size = _TENSOR_MAP_BYTES if entry["type"] == "tensor_map" else _SCALAR_BYTES
        position = plan.passed_position(entry)
        source = (None, 0) if position is None else sources.get(position, (None, 0))
        parameters.append((ctypes.string_at(address, size), *source, entry["type"] == "f32"))
    function, *extents = prepared.leading
    manner = (prepared.launch.get(key, False) for key in ("cooperative", "starts_early"))
    return int(function), extents, *manner, parameters


class Shortcuts:
    """The recordings of one kernel or operation."""

    def __init__(self, freedoms: Iterable[Freedom] = ()) -> None:
        self.table = _launcher.Shortcuts(list(freedoms), _MOST_RECORDINGS)
        #: Takes a tuple of arguments. Gives the results, or NotImplemented and launches nothing.
        self.repeat: Callable[[tuple[Any, ...]], Any] = self.table.repeat
        self.clear: Callable[[], None] = self.table.clear

    def lacks(self, args: tuple[Any, ...]) -> bool:
        """Whether the launcher can read these arguments, and has no recording for them."""
        return "torch" in sys.modules and _can_read_tensors() and self.table.lacks(args)

    def record(
        self,
        args: tuple[Any, ...],
        steps: Sequence[Step],
        allocations: Sequence[Allocation],
        results: Sequence[int],
        is_tuple: bool,
        duties: Duties = Duties(),  # noqa: B008
    ) -> None:
        """`results` are positions among the allocations. Several make a tuple or a list."""
        devices = {step.program.device for step in steps}
        if len(devices) != 1 or any(step.program.computes_with & {*step.sources} for step in steps):
            return
        if (entry_points := steps[0].program.entry_points()) is None:
            return
        objections = _objections_to_allocating() if allocations else []
        self.table.record(
            args,
            entry_points,
            streams.reader_of(*devices),
            duties._replace(objections=[*duties.objections, *objections]),
            [(_allocator(each), each.tensor) for each in allocations],
            [_launch_record(each, step.sources) for step in steps for each in step.launches],
            results,
            is_tuple,
        )
