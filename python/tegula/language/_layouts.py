"""Layouts that an author describes. The compiler chooses its own, so these are only checked."""

import inspect
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

from tegula._ir.buffer import Buffer, Region, as_shape
from tegula._ir.trace import current_trace

IndexFunction = Callable[..., Any]


def _checked(function: Any, count: int, what: str) -> IndexFunction:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        raise TypeError(f"{what} must be a function of {count} indices") from None
    return function


class Layout:
    """`forward_fn` maps the indices of an element to its place in memory."""

    def __init__(self, shape: Any, forward_fn: IndexFunction) -> None:
        self.shape = as_shape(shape)
        #: None where it is known to give each element a place of its own.
        self._place: IndexFunction | None = _checked(forward_fn, len(self.shape), "forward_fn")

    def __repr__(self) -> str:
        return f"a {type(self).__name__} of shape {self.shape}"


class Fragment(Layout):
    """Maps the indices of an element to a thread and one of its registers.

    `forward_fn` gives both. With `replicate` above one, it and `forward_thread_fn` also take the
    number of the copy.
    """

    def __init__(
        self,
        shape: Any,
        forward_fn: IndexFunction | None = None,
        forward_thread_fn: IndexFunction | None = None,
        replicate: int = 1,
        forward_index_fn: IndexFunction | None = None,
    ) -> None:
        self.shape, self._place = as_shape(shape), None
        if not isinstance(replicate, int) or replicate < 1:
            raise ValueError(f"replicate must be a positive, static int, not {replicate!r}")
        rank, first_copy = len(self.shape), (0,) * (replicate > 1)
        if forward_fn is not None:
            both = _checked(forward_fn, rank + len(first_copy), "forward_fn")
            self._place = lambda *indices: both(*indices, *first_copy)
        elif forward_thread_fn is None:
            raise TypeError("T.Fragment needs forward_fn or forward_thread_fn")
        else:
            thread = _checked(forward_thread_fn, rank + len(first_copy), "forward_thread_fn")
            if forward_index_fn is not None:
                register = _checked(forward_index_fn, rank, "forward_index_fn")
                self._place = lambda *indices: (thread(*indices, *first_copy), register(*indices))


def _flattened(place: Any) -> tuple[Any, ...]:
    return sum(map(_flattened, place), ()) if isinstance(place, list | tuple) else (place,)


def _check_on_chip(buffer: Buffer, layout: Layout) -> None:
    shape = buffer._static_shape
    sizes = tuple(size for size in layout.shape if isinstance(size, int))
    covers = math.prod(sizes) == math.prod(shape) or sizes == shape[len(shape) - len(sizes) :]
    if len(sizes) < len(layout.shape) or not covers:
        raise ValueError(f"{layout!r} does not fit the {buffer!r}")
    if layout._place is None:
        return
    # Elements that shared a place would change the result, so that cannot be ignored as a hint.
    holders: dict[tuple[Any, ...], tuple[int, ...]] = {}
    for element in itertools.product(*map(range, sizes)):
        place = _flattened(layout._place(*element))
        if not all(isinstance(part, int) for part in place):
            return
        if holders.setdefault(place, element) != element:
            raise ValueError(
                f"the layout of '{buffer.name}' puts both {holders[place]} and {element} at "
                f"{place}; give each element a place of its own"
            )


def annotate_layout(layout_map: Mapping[Buffer, Layout | IndexFunction]) -> None:
    """A hint on how buffers are laid out. A global tensor stays row-major."""
    current_trace("T.annotate_layout")
    if not isinstance(layout_map, Mapping) or not all(
        isinstance(buffer, Buffer) and (isinstance(layout, Layout) or callable(layout))
        for buffer, layout in layout_map.items()
    ):
        raise TypeError("T.annotate_layout takes a dict from whole buffers to layouts")
    for buffer, layout in layout_map.items():
        if buffer._space != "global":
            _check_on_chip(
                buffer, layout if isinstance(layout, Layout) else Layout(buffer.shape, layout)
            )


def make_linear_layout(buffer: Any) -> Layout:
    """Row-major order."""
    layout = Layout(Region.of(buffer, "what a layout is made for").shape, lambda *indices: indices)
    layout._place = None
    return layout


def make_swizzled_layout(buffer: Any, k_major: bool = True, allow_pad: bool = True) -> Layout:
    """Asks for a swizzle that avoids bank conflicts."""
    return make_linear_layout(buffer)


def make_wgmma_swizzled_layout(
    buffer: Any, continuity: int | None = None, k_major: bool = True
) -> Layout:
    """Asks for a swizzle that the matrix instructions can read."""
    return make_linear_layout(buffer)


def make_full_bank_swizzled_layout(buffer: Any) -> Layout:
    """Asks for a swizzle of 128 bytes."""
    return make_linear_layout(buffer)


def make_half_bank_swizzled_layout(buffer: Any) -> Layout:
    """Asks for a swizzle of 64 bytes."""
    return make_linear_layout(buffer)


def make_quarter_bank_swizzled_layout(buffer: Any) -> Layout:
    """Asks for a swizzle of 32 bytes."""
    return make_linear_layout(buffer)
