"""`T.Layout` and `T.Fragment`: maps from the indices of an element to its place."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

from tegula._ir.buffer import Size, as_shape, as_size, same_size
from tegula._ir.digits import Table, digits_of
from tegula._ir.index_maps import (
    MOST_POINTS,
    Coordinate,
    capture,
    coordinates_in,
    evaluate,
    extent_of,
    from_table,
    tabulate,
)

IndexFunction = Callable[..., Any]


def _coordinates(shape: Any) -> list[Coordinate]:
    return [Coordinate(f"i{dim}", size) for dim, size in enumerate(as_shape(shape))]


def _captured(function: Any, coordinates: Sequence[Coordinate], what: str) -> list[Size]:
    try:
        inspect.signature(function).bind(*coordinates)
    except TypeError:
        raise TypeError(f"{what} must be a function of {len(coordinates)} indices") from None
    return capture(function, coordinates)


def _count(value: Any, what: str) -> int:
    count = as_size(value, what)
    if not isinstance(count, int) or count < 1:
        raise ValueError(f"{what} must be a positive, static int, not {value!r}")
    return count


def row_major(indices: Sequence[Any], shape: Sequence[Size]) -> Any:
    """The position of an element among all those of its shape."""
    position = indices[0] if indices else 0
    for index, size in zip(indices[1:], shape[1:], strict=True):
        position = position * size + index
    return position


def _unraveled(position: Any, shape: Sequence[Size]) -> list[Any]:
    indices = []
    for size in reversed(shape[1:]):
        position, index = divmod(position, size)
        indices.append(index)
    return [position, *reversed(indices)][: len(shape)]


class Layout:
    """`forward_fn` maps an element's indices to those of its place, in a row-major array."""

    def __init__(self, shape: Any, forward_fn: IndexFunction) -> None:
        self._coordinates = _coordinates(shape)
        self._index = _captured(forward_fn, self._coordinates, "forward_fn")

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple(each.extent for each in self._coordinates)

    @property
    def index(self) -> list[Size]:
        """The indices of the place, as expressions in `get_forward_vars()`."""
        return list(self._index)

    def get_forward_index(self) -> list[Size]:
        """The same as `index`."""
        return self.index

    def get_forward_vars(self) -> list[Coordinate]:
        """The placeholders for the indices of an element."""
        return list(self._coordinates)

    def get_input_shape(self) -> list[Size]:
        """The shape of what is laid out."""
        return list(self.shape)

    def get_output_shape(self) -> list[Size]:
        """The shape of the array of places, padding included."""
        return list(map(extent_of, self.index))

    def map_forward_index(self, indices: Sequence[Any]) -> list[Any]:
        """The indices of an element's place."""
        self._check_count(indices, len(self.shape))
        return [evaluate(each, self._coordinates, indices) for each in self.index]

    def __call__(self, *indices: Any) -> list[Any]:
        return self.map_forward_index(indices)

    def get_linearized_forward_index(self) -> Size:
        """The offset of the place, as an expression in `get_forward_vars()`."""
        return capture(lambda *at: self.map_linearized_forward_index(at), self._coordinates)[0]

    def map_linearized_forward_index(self, indices: Sequence[Any]) -> Any:
        """The offset of an element's place."""
        return row_major(self.map_forward_index(indices), self.get_output_shape())

    def repeat(self, dim: int, factor: int) -> Layout:
        """`factor` of these along `dim`, stored one after another."""
        if _count(factor, "factor") == 1:
            return self
        if not -len(self.shape) <= dim < len(self.shape):
            raise ValueError(f"{self!r} has no dimension {dim}")
        shape = list(self.shape)
        shape[dim] *= factor

        def place(*indices: Any) -> list[Any]:
            inner = list(indices)
            group, inner[dim] = divmod(indices[dim], self.shape[dim])
            return [group, *self(*inner)]

        return Layout(shape, place)

    def expand(self, leading_shape: Any) -> Layout:
        """With more dimensions in front, which stay as they are."""
        leading = as_shape(leading_shape)
        if any(isinstance(size, int) and size < 1 for size in leading):
            raise ValueError(f"leading_shape needs positive sizes, not {leading}")
        rank = len(leading)
        return (
            Layout(leading + self.shape, lambda *at: [*at[:rank], *self(*at[rank:])])
            if rank
            else self
        )

    def reshape(self, shape: Any, rescale_num: int = 1, rescale_den: int = 1) -> Layout:
        """For a view. Elements had `rescale_num` bits, and have `rescale_den`."""
        view = _View(self, shape, rescale_num, rescale_den)
        return Layout(view.shape, view.index)

    def inverse(self) -> Layout:
        """The map from a place back to its element."""
        return self._inverted(self.index, self._coordinates)

    def is_equal(self, other: Layout) -> bool:
        """Whether both put every element in the same place."""
        ours, theirs = self.get_forward_vars(), other.get_forward_vars()
        extents = [each.extent for each in ours], [each.extent for each in theirs]
        results = self._results(), other._results()
        if (
            type(self) is not type(other)
            or not same_shape(*extents)
            or len(results[0]) != len(results[1])
        ):
            return False

        def agree(first: Size, second: Size) -> bool:
            (difference,) = capture(
                lambda *at: evaluate(first, ours, at) - evaluate(second, theirs, at), ours
            )
            table = tabulate(difference, coordinates_in(difference))
            return same_size(difference, 0) if table is None else not table.any()

        return all(map(agree, *results))

    def _results(self) -> list[Size]:
        return self.index

    def _check_count(self, indices: Sequence[Any], count: int) -> None:
        if len(indices) != count:
            raise ValueError(f"{self!r} takes {count} indices, not {len(indices)}")

    def _table(self, tree: Size, coordinates: Sequence[Coordinate]) -> Table:
        table = tabulate(tree, coordinates)
        if table is None:
            raise ValueError(
                f"this needs a static layout of at most {MOST_POINTS:,} elements, unlike {self!r}"
            )
        return table

    def _inverted(self, results: Sequence[Size], coordinates: Sequence[Coordinate]) -> Layout:
        import numpy as np

        tables = [self._table(each, coordinates) for each in results]
        shape = list(map(extent_of, results))
        places = row_major(tables, shape).ravel()
        if math.prod(shape) != places.size or not (np.sort(places) == np.arange(places.size)).all():
            raise ValueError(f"{self!r} has no inverse, as some place has no element, or two")
        sources = np.unravel_index(np.argsort(places).reshape(shape), tables[0].shape)
        return Layout(shape, lambda *place: [from_table(each, place) for each in sources])

    def __repr__(self) -> str:
        return f"a {type(self).__name__} of shape {self.shape}"


def same_shape(first: Sequence[Size], second: Sequence[Size]) -> bool:
    return len(first) == len(second) and all(map(same_size, first, second))


class _View:
    """A layout under another shape and width of element."""

    def __init__(self, layout: Layout, shape: Any, old_bits: int, new_bits: int) -> None:
        self.layout, self.shape = layout, as_shape(shape)
        # One of these is 1.
        self.pieces, self.joined = max(old_bits // new_bits, 1), max(new_bits // old_bits, 1)
        sizes = math.prod(layout.shape) * old_bits, math.prod(self.shape) * new_bits
        if not same_size(*sizes) or old_bits * self.joined != new_bits * self.pieces:
            raise ValueError(f"{layout!r} cannot be reshaped to {self.shape}: the sizes differ")

    def source(self, *indices: Any) -> list[Any]:
        """The old element in which a new one starts."""
        position = row_major(indices, self.shape) // self.pieces * self.joined
        return _unraveled(position, self.layout.shape)

    def index(self, *indices: Any) -> list[Any]:
        *outer, last = self.layout(*self.source(*indices))
        if self.pieces > 1:
            last = last * self.pieces + row_major(indices, self.shape) % self.pieces
        return [*outer, last // self.joined if self.joined > 1 else last]


class Fragment(Layout):
    """Maps the indices of an element to a thread and one of its registers.

    `forward_fn` gives both. With `replicate` above one, it and `forward_thread_fn` also take the
    number of the copy. Without `forward_index_fn`, a thread's elements are in row-major order.
    """

    def __init__(
        self,
        shape: Any,
        forward_fn: IndexFunction | None = None,
        forward_thread_fn: IndexFunction | None = None,
        replicate: int = 1,
        forward_index_fn: IndexFunction | None = None,
    ) -> None:
        self._coordinates = _coordinates(shape)
        self._copies = _count(replicate, "replicate")
        self._copy = Coordinate("rep", self._copies)
        arguments = self._coordinates + [self._copy] * (self._copies > 1)
        if forward_fn is not None:
            self._thread, *self._index = _captured(forward_fn, arguments, "forward_fn")
        elif forward_thread_fn is None:
            raise TypeError("T.Fragment needs forward_fn or forward_thread_fn")
        else:
            self._thread, *self._index = _captured(
                forward_thread_fn, arguments, "forward_thread_fn"
            )
            if forward_index_fn is not None:
                self._index = _captured(forward_index_fn, self._coordinates, "forward_index_fn")
        # All the holders keep an element in the register that the first does.
        if any(each is self._copy for index in self._index for each in coordinates_in(index)):
            given = self._index
            self._index = capture(
                lambda *at: [evaluate(each, arguments, (*at, 0)) for each in given],
                self._coordinates,
            )

    @property
    def index(self) -> list[Size]:
        """The register, as an expression in `get_forward_vars()`."""
        return list(self._index) or capture(self._ranks(), self._coordinates)

    def _ranks(self) -> IndexFunction:
        """Numbers each thread's elements in row-major order."""
        import numpy as np

        threads = self._table(self._thread, [*self._coordinates, self._copy])[..., 0]
        order = np.argsort(threads, axis=None, kind="stable")
        holders, ranks = threads.ravel()[order], np.empty_like(order)
        ranks[order] = np.arange(order.size) - np.searchsorted(holders, holders)
        return lambda *indices: from_table(ranks.reshape(threads.shape), indices)

    @property
    def thread(self) -> Size:
        """The thread, as an expression in `get_forward_vars()`."""
        return self._thread

    def get_forward_vars(self) -> list[Coordinate]:
        """The number of the copy, if there are several, and then the indices of an element."""
        return [self._copy] * (self._copies > 1) + self._coordinates

    def get_thread_size(self) -> Size:
        """How many threads it spans."""
        return extent_of(self._thread)

    def map_forward_thread(self, indices: Sequence[Any]) -> list[Any]:
        """The thread, as a list of one. `indices` are values for `get_forward_vars()`."""
        self._check_count(indices, len(self.get_forward_vars()))
        return [evaluate(self._thread, self.get_forward_vars(), indices)]

    def map_forward_index(self, indices: Sequence[Any]) -> list[Any]:
        """The register. The number of a copy may come first, and changes nothing."""
        has_copy = self._copies > 1 and len(indices) == len(self.shape) + 1
        return super().map_forward_index(indices[has_copy:])

    def _holder(self, indices: Sequence[Any], copy: Any) -> Any:
        return evaluate(self._thread, [*self._coordinates, self._copy], (*indices, copy))

    @staticmethod
    def _derived(
        shape: Sequence[Size],
        copies: int,
        holder: Callable[[Sequence[Any], Any], Any],
        index: IndexFunction,
    ) -> Fragment:
        rank = len(shape)
        return Fragment(
            shape, None, lambda *at: holder(at[:rank], at[rank] if copies > 1 else 0), copies, index
        )

    def repeat(  # type: ignore[override]
        self, repeats: Sequence[int], repeat_on_thread: bool = False, lower_dim_first: bool = True
    ) -> Fragment:
        """A grid of these, in further registers or threads, numbered along the last dimension first
        or along the first."""
        counts = [_count(each, "a repeat") for each in repeats]
        self._check_count(counts, len(self.shape))
        order = slice(None, None, 1 if lower_dim_first else -1)
        threads, registers = self.get_thread_size(), self.get_output_shape()
        if len(registers) > 1 and not repeat_on_thread:
            raise ValueError(
                f"{self!r} has several register indices, so it can repeat only on threads"
            )

        def inner(indices: Sequence[Any]) -> list[Any]:
            return [index % size for index, size in zip(indices, self.shape, strict=True)]

        def outer(indices: Sequence[Any]) -> Any:
            tiles = [index // size for index, size in zip(indices, self.shape, strict=True)]
            return row_major(tiles[order], counts[order])

        def holder(indices: Sequence[Any], copy: Any) -> Any:
            first = self._holder(inner(indices), copy)
            return first + outer(indices) * threads if repeat_on_thread else first

        def index(*indices: Any) -> Any:
            first = self(*inner(indices))
            return first if repeat_on_thread else first[0] + outer(indices) * registers[0]

        shape = [size * count for size, count in zip(self.shape, counts, strict=True)]
        return self._derived(shape, self._copies, holder, index)

    def replicate(self, replicate: int) -> Fragment:
        """`replicate` copies of it, each in threads of its own."""
        threads, copies = self.get_thread_size(), self._copies

        def holder(indices: Sequence[Any], copy: Any) -> Any:
            return self._holder(indices, copy % copies) + copy // copies * threads

        return self._derived(self.shape, copies * _count(replicate, "replicate"), holder, self)

    def condense_rep_var(self) -> Fragment:
        """Without the copies that name the same thread as another."""
        table = self._table(self._thread, [*self._coordinates, self._copy])
        digits = digits_of(table - table.flat[0])
        if digits is None:
            raise ValueError(f"the threads of {self!r} are no sum of digits of its indices")
        used = [each for each in digits if each.dim == len(self.shape) and each.stride]

        def holder(indices: Sequence[Any], copy: Any) -> Any:
            values = _unraveled(copy, [each.radix for each in reversed(used)])
            return self._holder(
                indices,
                sum(x * each.weight for x, each in zip(values, reversed(used), strict=True)),
            )

        return self._derived(self.shape, math.prod(each.radix for each in used), holder, self)

    def reshape(self, shape: Any, rescale_num: int = 1, rescale_den: int = 1) -> Fragment:
        """For a view. Elements had `rescale_num` bits, and have `rescale_den`."""
        view = _View(self, shape, rescale_num, rescale_den)
        return self._derived(
            view.shape,
            self._copies,
            lambda at, copy: self._holder(view.source(*at), copy),
            view.index,
        )

    def inverse(self) -> Layout:
        """The map from a register and a thread to the element and the number of its copy."""
        return self._inverted(self._results(), [*self._coordinates, self._copy])

    def _results(self) -> list[Size]:
        return [*self.index, self._thread]


class PartialFragment(Fragment):
    """A reducer's partial results: `combine` of each element's replicas are summed into one."""

    def __init__(
        self,
        shape: Any,
        forward_fn: IndexFunction | None = None,
        forward_thread_fn: IndexFunction | None = None,
        replicate: int = 1,
        forward_index_fn: IndexFunction | None = None,
        combine: int | None = None,
    ) -> None:
        super().__init__(shape, forward_fn, forward_thread_fn, replicate, forward_index_fn)
        if combine is not None and self._copies % _count(combine, "combine"):
            raise ValueError(
                f"combine must divide replicate, but they are {combine} and {replicate}"
            )

    @staticmethod
    def from_fragment(fragment: Fragment) -> PartialFragment:
        """The same map, with each copy taken as a partial result."""
        partial = object.__new__(PartialFragment)
        vars(partial).update(vars(fragment))
        return partial

    def as_post_collective(self) -> Fragment:
        """The same map, with each partial result taken as a copy."""
        return self._derived(self.shape, self._copies, self._holder, self)
