"""Declaring kernels and their parameters."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from tegula._ir import dtypes, exits, widening
from tegula._ir.buffer import Buffer, Size, as_shape, as_size
from tegula._ir.builder import plain_name
from tegula._ir.expr import Expr, Index, Symbol, as_expr, convert, is_scalar, widen
from tegula._ir.fragment_sizes import grow_to_fit
from tegula._ir.intervals import fits
from tegula._ir.signature import TensorType
from tegula._ir.trace import Trace, current_trace, kernel_trace, refuse, value_type
from tegula._mlir import ir
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._extern import import_source
from tegula.language._memory import check_scope, view_part

_MAX_CLUSTER = 8


class _TileType:
    """Annotates a macro parameter that takes a tile. A shape and a dtype only document it."""

    def __init__(self, space: str) -> None:
        self._space = space

    def __call__(self, shape: Any = None, dtype: Any = None) -> _TileType:
        return self

    def __getitem__(self, key: Any) -> _TileType:
        return self

    def __repr__(self) -> str:
        return f"T.{self._space.title()}Buffer"


SharedBuffer = _TileType("shared")
"""Documents a macro parameter that takes a shared tile."""
FragmentBuffer = _TileType("fragment")
"""Documents a macro parameter that takes a fragment."""
LocalBuffer = _TileType("local")
"""Documents a macro parameter that takes a private array."""


def _ends_in_dtype(arguments: tuple[Any, ...]) -> bool:
    return len(arguments) == 2 and not is_scalar(arguments[1])


class _Tensor:
    """Annotates a contiguous, row-major tensor. Given `X.data`, it makes a view of X."""

    #: It is `T.make_tensor`, whose module needs this one.
    from_ptr: Callable[..., Buffer]

    def __call__(
        self,
        shape: Any,
        dtype: Any = "float32",
        data: Buffer | None = None,
        scope: str | None = None,
        *,
        strides: Any = None,
    ) -> Any:
        if strides:
            return StridedTensor(shape, strides, dtype, scope, data=data)
        check_scope(scope, data)
        if data is not None:
            return view_part(data, as_shape(shape), dtype, None)
        return TensorType(as_shape(shape), dtypes.dtype(dtype))

    def __getitem__(self, key: Any) -> Any:
        return self(*key) if isinstance(key, tuple) and _ends_in_dtype(key) else self(key)


Tensor = _Tensor()
"""`T.Tensor(shape, dtype)` is a contiguous, row-major tensor. With `X.data` it is a view of X."""


class _StridedTensor:
    """Annotates a tensor whose strides, in elements, are given. Given `X.data`, it is a view."""

    from_ptr: Callable[..., Buffer]

    def __call__(
        self,
        shape: Any,
        strides: Any,
        dtype: Any = "float32",
        scope: str | None = None,
        *,
        data: Buffer | None = None,
    ) -> Any:
        check_scope(scope, data)
        shape, strides = as_shape(shape), as_shape(strides)
        if data is not None:
            return view_part(data, shape, dtype, strides)
        if len(shape) != len(strides):
            raise ValueError(f"the shape {shape} needs {len(shape)} strides, not {strides}")
        return TensorType(shape, dtypes.dtype(dtype), strides)

    def __getitem__(self, key: tuple[Any, ...]) -> TensorType:
        return self(*key)


StridedTensor = _StridedTensor()
"""`T.StridedTensor(shape, strides, dtype)` has strides in elements, which may be dynamic."""


def _each_name(names: str, make: Callable[[str], Any]) -> Any:
    if not isinstance(names, str) or not (split := re.findall(r"[^,\s]+", names)):
        raise TypeError(f"expected names such as 'M, N', not {names!r}")
    return make(split[0]) if len(split) == 1 else tuple(map(make, split))


def _check_size_type(dtype: Any) -> None:
    if not dtypes.dtype(dtype)._is_integer:
        raise TypeError(f"a size is an integer, not {dtype}")


def dynamic(name: str, dtype: Any = "int32") -> Any:
    """Sizes that each call reads from its tensors, so that one binary serves them all."""
    _check_size_type(dtype)

    def size(each: str) -> Symbol:
        symbol = Symbol(each, dtypes.dtype(dtype))
        symbol._bounds = (0, math.inf)
        return symbol

    return _each_name(name, size)


def const(name: str, dtype: Any = "int32") -> Any:
    """Sizes that are read from the tensors of an eager call and compiled in, as Python ints."""
    _check_size_type(dtype)
    return _each_name(name, current_trace("T.const").signature.const)


def _output(what: str, shape: tuple[Any, ...], dtype: Any, is_zeroed: bool) -> Buffer:
    trace = current_trace(what)
    if trace.kernel is not None:
        raise refuse(f"{what} declares an output, so it must come before `with T.Kernel(...)`")
    if dtype is None and _ends_in_dtype(shape):
        shape, dtype = shape[:1], shape[-1]
    tensor = Tensor(shape[0] if len(shape) == 1 else shape, dtype or "float32")
    return trace.signature.output(None, tensor, is_zeroed)


def empty(*shape: Any, dtype: Any = None) -> Buffer:
    """An output of an eager kernel, which the function must return."""
    return _output("T.empty", shape, dtype, is_zeroed=False)


def zeros(*shape: Any, dtype: Any = None) -> Buffer:
    """Like `T.empty`, but each call fills it with zeros first, as atomic additions need."""
    return _output("T.zeros", shape, dtype, is_zeroed=True)


def _grid_extent(value: Any) -> Expr:
    """As int32, which each call checks that it fits."""
    value = as_expr(value)
    if not fits(value._reach.certain, dtypes.int32):
        problem = "the grid at {place} has 2**31 blocks or more in one dimension; use larger tiles"
        bounds = dtypes.int64._values[0], dtypes.int32._values[-1]
        widening.require(value._reach.formula, *bounds, problem)
    is_at_risk = value.dtype == dtypes.int32 and any(True for _ in widening.at_risk(value))
    return convert(widen(value) if is_at_risk else value, dtypes.int32)


def _cluster_of(grid: list[Size], cluster_dims: Any) -> tuple[int, ...]:
    dims = as_shape(cluster_dims)
    is_static = 1 <= len(dims) <= 3 and all(isinstance(n, int) and n > 0 for n in dims)
    if not is_static or math.prod(dims) > _MAX_CLUSTER:
        raise ValueError(
            "cluster_dims must be up to three positive, static ints whose product is at most "
            f"{_MAX_CLUSTER}, not {cluster_dims!r}"
        )
    cluster = tuple(map(int, (*dims, 1, 1)[:3]))
    for extent, blocks in zip((*grid, 1, 1), cluster, strict=False):
        if isinstance(extent, int) and extent % blocks:
            raise ValueError(
                f"the grid {tuple(grid)} is not made of whole clusters of {cluster}; round it up"
            )
    return cluster


def cluster_trace(what: str) -> Trace:
    """A block of a plain kernel is a cluster by itself."""
    trace = kernel_trace(what)
    trace.kernel.attributes["cluster"] = ir.DenseI64ArrayAttr.get(list(trace.cluster))
    trace.uses_threads = True
    return trace


class _BlockIndex(Index):
    """A one-dimensional grid binds either `bx` or `(bx,)`."""

    def __iter__(self) -> Iterator[Index]:
        yield self


class Kernel:
    """`with T.Kernel(gx, gy, threads=128) as (bx, by)`: the body is the program of one block."""

    def __init__(
        self,
        *grid: Any,
        threads: Any = 128,
        cluster_dims: Any = None,
        name: str | None = None,
        is_cpu: bool = False,
        prelude: str | None = None,
    ) -> None:
        if len(grid) > 3:
            raise ValueError(f"a grid has at most three dimensions, not {len(grid)}")
        self._grid = [as_size(extent, "a grid's extent") for extent in grid] or [1]
        if any(isinstance(n, int) and not dtypes.int32._holds(n) for n in self._grid):
            raise ValueError(f"a grid's extents must fit int32, unlike {grid}; use larger tiles")
        counts = as_shape(128 if threads is None else threads)
        if not 1 <= len(counts) <= 3 or not all(isinstance(n, int) and n > 0 for n in counts):
            raise ValueError(f"threads must be up to three positive, static ints, not {threads!r}")
        self._threads = tuple(map(int, (*counts, 1, 1)[:3]))
        self._cluster = _cluster_of(self._grid, 1 if cluster_dims is None else cluster_dims)
        if name is not None and not (
            isinstance(name, str) and name.isascii() and name.isidentifier()
        ):
            raise ValueError(f"a kernel's name is an ASCII identifier, unlike {name!r}")
        self._name, self._prelude = name, prelude

    def __enter__(self) -> Any:
        trace = current_trace("T.Kernel")
        trace.signature.start_kernel()
        import_source(self._prelude)
        if trace.kernel is not None:
            raise refuse("kernels cannot be nested; write them one after another")
        grid = [_grid_extent(extent).value() for extent in (*self._grid, 1, 1)[:3]]
        name = plain_name(self._name) if self._name else trace.signature.name
        trace.kernel = trace.emit(tile.KernelOp, name, grid, math.prod(self._threads))
        block = trace.kernel.regions[0].blocks.append(*[value_type(dtypes.int32)] * 3)
        trace.open("kernel", block)
        self._annotations = contextlib.ExitStack()
        self._annotations.enter_context(trace.annotation_scope())
        trace.threads, trace.grid, trace.cluster = self._threads, self._grid, self._cluster
        if math.prod(self._cluster) > 1:
            cluster_trace("a cluster")
        trace.grid_counter = trace.generator = None
        trace.kernel_count += 1
        while trace.wishes:
            name, wish = trace.wishes.popitem()
            trace.kernel.attributes[name] = wish
        while trace.preconditions:
            condition, message, location = trace.preconditions.pop(0)
            tile.AssertOp(condition.value(), message, loc=location, ip=trace.scope.end)
        kind = _BlockIndex if len(self._grid) == 1 else Index
        pairs = zip(block.arguments, (*self._grid, 1, 1), strict=False)
        indices = trace.block_indices = [kind(x, dtypes.int32, 0, extent) for x, extent in pairs]
        return indices[0] if len(self._grid) == 1 else tuple(indices[: len(self._grid)])

    def __exit__(self, kind: type | None, *_: Any) -> None:
        if kind is None:
            trace = current_trace("T.Kernel")
            while trace.fragments:
                grow_to_fit(trace.fragments.pop())
            exits.resolve(trace)
            trace.close()
            self._annotations.close()
            trace.kernel = None


def use_swizzle(panel_size: int, order: str = "row", enable: bool = True) -> None:
    """Visits the grid in groups of `panel_size` rows or columns, so that blocks share L2."""
    if order not in ("row", "column", "col"):
        raise ValueError(f"order is 'row' or 'column', not {order!r}")
    trace = kernel_trace("T.use_swizzle")
    if not enable:
        return
    if not isinstance(panel_size, int) or panel_size < 1:
        raise ValueError(f"panel_size must be a positive, static int, not {panel_size!r}")
    # Another order would part the neighbours that a cluster's program counts on.
    if math.prod(trace.cluster) > 1:
        return
    attributes = trace.kernel.attributes
    attributes["raster_group"] = ir.IntegerAttr.get(
        value_type(dtypes.int64), min(panel_size, 2**30)
    )
    if order != "row":
        attributes["raster_columns"] = ir.UnitAttr.get()
