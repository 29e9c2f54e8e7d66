"""Copies that an author starts with `cp.async`, and waits for."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tegula._ir.buffer import Region, Space
from tegula._ir.control import If
from tegula._ir.expr import truth
from tegula._ir.trace import kernel_trace
from tegula._mlir import ir
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._annotations import also_called
from tegula.language._async_copy import (
    ByteCopy,
    check_fills_with_zero,
    check_moves_bytes,
    commit,
    wait_for_groups,
)
from tegula.language._barriers import arrive, barrier_of, explicit_trace
from tegula.language._hints import enum_attribute, loop_layout_of, transfer_hints
from tegula.language._pins import pinned_loops
from tegula.language._pointers import TensorAtAddress

_WIDTHS = (4, 8, 16)


def async_copy(
    src: Any,
    dst: Any,
    *,
    coalesced_width: int | None = None,
    loop_layout: Any = None,
    annotations: Mapping[str, Any] | None = None,
) -> None:
    """Starts a copy from global to shared memory, and commits it as a group."""
    trace = explicit_trace("T.async_copy")
    hints = transfer_hints(annotations, coalesced_width=coalesced_width, loop_layout=loop_layout)
    asking = {"is_async": True, "engine": enum_attribute("engine", "cp_async")}
    copy = ByteCopy(src, dst, "T.async_copy", ("global", "shared"))

    def emit(**attributes: Any) -> None:
        with pinned_loops(loop_layout_of(annotations, loop_layout)):
            trace.emit(tile.CopyOp, None, *copy.handles(), **(hints | attributes))

    if isinstance((given := copy.source).buffer, TensorAtAddress):
        # Nobody has checked this address. If it is misaligned, the tile arrives early.
        is_aligned, twin = given.buffer._if_aligned()
        branch = If(is_aligned)
        copy.source = dataclasses.replace(given, buffer=twin)
        emit(**asking)
        branch.close_side()
        branch.open_side()
        copy.source = given
        emit(engine=enum_attribute("engine", "threads"))
        branch.close_side()
    else:
        emit(**asking)
    commit("cp_async", "T.async_copy")


def _run_at(pointer: Any, count: int, space: Space, access: str, name: str) -> Region:
    if not isinstance(pointer, Region) or pointer.buffer._space != space:
        raise TypeError(f"{name} is a T.access_ptr into {space} memory, not {pointer!r}")
    if access == "w":
        Region.written(pointer, name)
    rank = len(pointer.origin)
    return Region(pointer.buffer, pointer.origin, (1,) * (rank - 1) + (count,), (1,) * rank)


def _address(run: Region) -> tuple[ir.Value, list[ir.Value]]:
    return run.buffer._handle(), run.buffer._coordinates(run.origin)


def ptx_cp_async(dst_ptr: Any, src_ptr: Any, num_elems: int, predicate: Any = None) -> None:
    """Each thread starts a copy of 4, 8 or 16 aligned bytes: zeros, where `predicate` is false."""
    what = "T.ptx_cp_async"
    trace = kernel_trace(what)
    source = _run_at(src_ptr, num_elems, "global", "r", "src_ptr")
    dest = _run_at(dst_ptr, num_elems, "shared", "w", "dst_ptr")
    check_moves_bytes(source.buffer, dest.buffer, what)
    check_fills_with_zero(source.buffer, what)
    if not isinstance(num_elems, int) or num_elems * source.dtype._width / 8 not in _WIDTHS:
        raise ValueError(
            f"{what} copies a static 4, 8 or 16 bytes, not {num_elems!r} elements of {source.dtype}"
        )
    mask = None if predicate is None else truth(predicate).value()
    trace.emit(tile.AsyncLoadOp, *_address(source), *_address(dest), mask=mask, width=num_elems)
    trace.uses_threads = True
    trace.memory_version += 1


def ptx_commit_group() -> None:
    """Closes a group of the thread's `cp.async` copies."""
    commit("cp_async", "T.ptx_commit_group")


def ptx_wait_group(num: int) -> None:
    """Waits until at most `num` of the thread's groups of `cp.async` copies are in flight."""
    wait_for_groups("cp_async", num, "T.ptx_wait_group")


@also_called(barrier="bar")
def cp_async_barrier_noinc(bar: Any) -> None:
    """Each thread arrives when its `cp.async` copies have landed. The count must include that."""
    arrive("copies", barrier_of(bar, "T.cp_async_barrier_noinc"))
